#ifndef REMUL_OPERAND_H_
#define REMUL_OPERAND_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <variant>

#include "remul/array.h"
#include "remul/remote_tensor.h"
#include "remul/view.h"

namespace remul {

namespace internal {
class Request;
class ViewSteps;
}  // namespace internal

// An output of an op of a Chain, or a view of one. It is an operand for the
// later ops of that chain, and for nothing else. Cheap to copy.
class ChainValue {
 public:
  // Views, which copy nothing; see Geometry. `step` must be positive.
  ChainValue Transposed() const;
  ChainValue Permuted(const Dims& axes) const;
  ChainValue Reshaped(const Dims& shape) const;
  ChainValue Slice(int axis, Bound begin, Bound end, int64_t step = 1) const;

  // Its output's place among all those of the chain.
  int index() const { return index_; }

 private:
  friend class Chain;
  friend class internal::Request;

  ChainValue(int64_t chain, int index,
             std::shared_ptr<const internal::ViewSteps> steps)
      : chain_(chain), index_(index), steps_(std::move(steps)) {}

  int64_t chain_;
  int index_;
  // Null for the whole output.
  std::shared_ptr<const internal::ViewSteps> steps_;
};

// An input: host memory, which is borrowed, a tensor on the server, or in a
// Chain an earlier result.
class Operand {
 public:
  // NOLINTBEGIN(*-explicit-constructor): each of these is an operand as it is.
  Operand(View view) : value_(std::move(view)) {}
  Operand(const MutableView& view) : value_(View(view)) {}
  Operand(const Array& array) : value_(array.view()) {}
  Operand(RemoteTensor tensor) : value_(std::move(tensor)) {}
  Operand(ChainValue value) : value_(std::move(value)) {}
  // NOLINTEND(*-explicit-constructor)

  // Exactly one of these is not null.
  const View* host() const { return std::get_if<View>(&value_); }
  const RemoteTensor* remote() const {
    return std::get_if<RemoteTensor>(&value_);
  }
  const ChainValue* chained() const { return std::get_if<ChainValue>(&value_); }

  // For the library: what lies behind remote(), or null.
  const internal::StoredView* stored() const {
    return remote() != nullptr ? remote()->view_.get() : nullptr;
  }

 private:
  std::variant<View, RemoteTensor, ChainValue> value_;
};

}  // namespace remul

#endif  // REMUL_OPERAND_H_
