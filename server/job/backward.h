#ifndef REMUL_SERVER_JOB_BACKWARD_H_
#define REMUL_SERVER_JOB_BACKWARD_H_

#include <optional>

#include "absl/status/statusor.h"
#include "server/job/task.h"
#include "server/store/store.h"

namespace remul::server {

// An operand as the caller gave it, and what a product does to it.
struct Factor {
  Layout Applied() const {
    return transposed && view.layout.rank() >= 2 ? view.layout.Transposed()
                                                 : view.layout;
  }

  View view;
  bool transposed = false;
  bool conjugate = false;
};

// The product alpha * a @ b, and the gradient of its result.
struct Backward {
  // An error's message starts with the name of the GemmBackward field at fault.
  absl::Status Check() const;

  Factor a;
  Factor b;
  View grad;
  Scalar alpha;
  GemmOptions options;
};

// What is asked of one operand's gradient.
struct GradientSpec {
  // Of a, or else of b.
  bool of_a;
  DType output;
  std::optional<View> c;
  Scalar beta;
  std::optional<int> algorithm;
};

// The one product that gives a gradient. The batch axes along which its operand
// was broadcast become a part of k, so that they are summed in the accumulator.
//
// `backward` has been checked. An error's message starts with the name of the
// Gradient field at fault.
absl::StatusOr<GemmTask> LowerGradient(const Backward& backward,
                                       const GradientSpec& gradient,
                                       const Store& store);

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_BACKWARD_H_
