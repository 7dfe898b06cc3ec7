#ifndef REMUL_CLIENT_CPP_BASE_VIEW_STEPS_H_
#define REMUL_CLIENT_CPP_BASE_VIEW_STEPS_H_

#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "remul/geometry.h"

namespace remul::internal {

// The steps from a tensor on the server to a view of it. They are kept, not
// their result, because a name may come to hold another shape.
class ViewSteps {
 public:
  enum class Kind : uint8_t { kTranspose, kPermute, kReshape, kSlice };
  struct Step {
    Kind kind;
    // Of the method of Geometry that takes the step.
    Dims arguments;
  };

  static Step Slice(int axis, Bound begin, Bound end, int64_t step) {
    // Bounds are clamped, so these go as far as the axis does.
    constexpr int64_t kLow = std::numeric_limits<int64_t>::min();
    constexpr int64_t kHigh = std::numeric_limits<int64_t>::max();
    return {Kind::kSlice,
            {axis, begin.value_or(step > 0 ? kLow : kHigh),
             end.value_or(step > 0 ? kHigh : kLow), step}};
  }

  const std::vector<Step>& steps() const { return steps_; }

  // With one more step.
  ViewSteps Then(Step step) const {
    ViewSteps longer = *this;
    longer.steps_.push_back(std::move(step));
    return longer;
  }

  // Takes the steps from a tensor of the geometry `view`.
  Geometry Apply(Geometry view) const {
    for (const auto& [kind, given] : steps_) {
      view = kind == Kind::kTranspose ? view.Transposed()
             : kind == Kind::kPermute ? view.Permuted(given)
             : kind == Kind::kReshape
                 ? view.Reshaped(given)
                 : view.Slice(static_cast<int>(given[0]), given[1], given[2],
                              given[3]);
    }
    return view;
  }

 private:
  std::vector<Step> steps_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_BASE_VIEW_STEPS_H_
