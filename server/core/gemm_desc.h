#ifndef REMUL_SERVER_CORE_GEMM_DESC_H_
#define REMUL_SERVER_CORE_GEMM_DESC_H_

#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "common/layout.h"
#include "server/core/gemm_types.h"

namespace remul::server {

// How a product is to be computed, apart from its operands and factors.
struct GemmOptions {
  bool operator==(const GemmOptions&) const = default;

  // Whether its cuts and its algorithm may depend on other products.
  bool may_be_joined() const { return !deterministic && !algorithm; }

  Activation activation = Activation::kNone;
  bool tf32 = false;
  // f32 may go by way of halves, on tensor cores.
  bool emulated = false;
  bool deterministic = false;
  // Which of its plan's algorithms, whatever tuning has found.
  std::optional<int> algorithm;
};

// A product as a caller asked for it, with its transposes applied.
struct GemmSpec {
  Layout a;
  Layout b;
  std::optional<Layout> c;
  DType output;
  Scalar alpha = 1;
  Scalar beta = 0;
  bool conjugate_a = false;
  bool conjugate_b = false;
  std::optional<Layout> bias;
  std::optional<Layout> scale_a;
  std::optional<Layout> scale_b;
  GemmOptions options;
};

// D = activation(alpha * scale_a * scale_b * A @ B + beta * C + bias), checked
// once. It holds no pointers.
class GemmDesc {
 public:
  // An error's message starts with the name of the Gemm field at fault.
  static absl::StatusOr<GemmDesc> Create(GemmSpec spec);
  // A part of a checked product. `spec` is as spec() gives it, but for that
  // part, whose result has the shape of `d`.
  static GemmDesc OfPart(GemmSpec spec, const Layout& d) {
    Layout packed = *Layout::Create(spec.output, d.shape());
    return {std::move(spec), std::move(packed)};
  }

  // a and b have D's batch axes, and the other layouts its whole shape. alpha
  // and beta are rounded to the type in which they are applied.
  const GemmSpec& spec() const { return spec_; }
  // Packed.
  const Layout& d() const { return d_; }

  bool reads_ab() const {
    return spec_.alpha != 0.0 && spec_.a.shape().back() != 0;
  }
  bool reads_c() const { return spec_.beta != 0.0; }

 private:
  GemmDesc(GemmSpec spec, Layout d)
      : spec_(std::move(spec)), d_(std::move(d)) {}

  GemmSpec spec_;
  Layout d_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_GEMM_DESC_H_
