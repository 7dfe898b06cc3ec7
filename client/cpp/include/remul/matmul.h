#ifndef REMUL_MATMUL_H_
#define REMUL_MATMUL_H_

// What goes into a product or its gradients, and what comes out.

#include <complex>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "remul/call.h"
#include "remul/operand.h"

namespace remul {

// What is done to the last two axes of an operand before it is multiplied.
// kConjugate swaps them and conjugates; a vector is only conjugated.
enum class Transpose : uint8_t { kNone, kTranspose, kConjugate };

// GELU is the tanh form.
enum class Activation : uint8_t { kNone, kRelu, kGelu, kSilu };

// kTf32 lets a device keep only 10 bits of the fractions of f32 or c64.
// kEmulated lets it multiply f32 on tensor cores, within f32's error bound.
enum class Precision : uint8_t { kFull, kTf32, kEmulated };

// For D = activation(alpha * scale_a * scale_b * op_a(A) @ op_b(B) + beta * C +
// bias). proto/remul/v1/op.proto says which types go together.
struct MatmulOptions {
  Transpose op_a = Transpose::kNone;
  Transpose op_b = Transpose::kNone;
  std::complex<double> alpha = 1;
  // Default: 1 with `c`, else 0.
  std::optional<std::complex<double>> beta;
  // Of D's type; broadcasts to D's shape.
  std::optional<Operand> c;
  // [N], of D's type or f32. It is added to each row, and is not scaled.
  std::optional<Operand> bias;
  Activation activation = Activation::kNone;
  // Factors for the rows and for the columns of D: they broadcast to [..., M]
  // and [..., N], so each may be a scalar. f64 for f64 operands, else f32.
  std::optional<Operand> scale_a;
  std::optional<Operand> scale_b;
  // Receives D, and has exactly its shape. It may be `c`, or overlap any input.
  std::optional<MutableView> out;
  // D's type. Default: that of `out`, else DefaultOutputOf(A's).
  std::optional<DType> out_dtype;
  // Keeps D on the server. It is then fetched only if `out` is given too.
  bool keep = false;
  Precision precision = Precision::kFull;
  // The same bits whatever the load, the tuning and the layouts.
  bool deterministic = false;
  // An earlier result's `algorithm`, to use again. Default: the best known.
  std::string algorithm;
  // Gives the `top_k` largest elements of each row of D in its place, and their
  // `indices`; see Client::TopK. `out` and `keep` are then for those elements.
  std::optional<int> top_k;
  // Keeps A and B on the server for MatmulBackward, as `saved_a` and `saved_b`.
  bool save = false;
  // The index of the device to use. Default: the server chooses.
  std::optional<int> device;
  absl::Duration timeout = kNoTimeout;
};

// One product of several. Its `device` and `timeout` must be left unset.
struct Product {
  Operand a;
  Operand b;
  MatmulOptions options;
};

// D, as `array` or `kept`, and its `algorithm`.
struct MatmulResult : OutputResult {
  CallReport report;
  // With `top_k`: i64, of the shape of the elements that were chosen.
  std::optional<Array> indices;
  // With `save`. An operand that was a RemoteTensor comes back as it is, so one
  // that follows a name still does.
  std::optional<RemoteTensor> saved_a;
  std::optional<RemoteTensor> saved_b;
};

// For one operand's gradient, which has that operand's shape and is summed over
// the axes along which it was broadcast, plus beta * C.
struct GradientOptions {
  bool wanted = true;
  // The rest are as in MatmulOptions.
  std::optional<std::complex<double>> beta;
  std::optional<Operand> c;
  std::optional<MutableView> out;
  // f16 and bf16 may give f32.
  std::optional<DType> out_dtype;
  bool keep = false;
  std::string algorithm;
};

// For the gradients of alpha * op_a(A) @ op_b(B). Complex ones follow PyTorch's
// convention.
struct BackwardOptions {
  Transpose op_a = Transpose::kNone;
  Transpose op_b = Transpose::kNone;
  std::complex<double> alpha = 1;
  // At least one must be wanted.
  GradientOptions da;
  GradientOptions db;
  Precision precision = Precision::kFull;
  bool deterministic = false;
  std::optional<int> device;
  absl::Duration timeout = kNoTimeout;
};

struct BackwardResult {
  // Empty if not wanted.
  OutputResult da;
  OutputResult db;
  CallReport report;
};

}  // namespace remul

#endif  // REMUL_MATMUL_H_
