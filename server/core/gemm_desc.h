#ifndef REMUL_SERVER_CORE_GEMM_DESC_H_
#define REMUL_SERVER_CORE_GEMM_DESC_H_

#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "common/layout.h"
#include "server/core/gemm_types.h"

namespace remul::server {

// A product as a caller asked for it, with its transposes applied.
struct GemmSpec {
  Layout a;
  Layout b;
  std::optional<Layout> c;
  DType output;
  double alpha = 1;
  double beta = 0;
};

// D = alpha * A @ B + beta * C, checked once. All its layouts have D's batch
// axes, and it holds no pointers.
class GemmDesc {
 public:
  // An error's message starts with the name of the Gemm field at fault.
  static absl::StatusOr<GemmDesc> Create(GemmSpec spec);

  const Layout& a() const { return spec_.a; }
  const Layout& b() const { return spec_.b; }
  // Requires reads_c().
  const Layout& c() const { return *spec_.c; }
  // Packed.
  const Layout& d() const { return d_; }
  // Rounded to the accumulator's type.
  double alpha() const { return spec_.alpha; }
  double beta() const { return spec_.beta; }

  bool reads_ab() const { return alpha() != 0 && a().shape().back() != 0; }
  bool reads_c() const { return beta() != 0; }

 private:
  GemmDesc(GemmSpec spec, Layout d)
      : spec_(std::move(spec)), d_(std::move(d)) {}

  GemmSpec spec_;
  Layout d_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_GEMM_DESC_H_
