#ifndef REMUL_CLIENT_BLAS_ESTIMATOR_H_
#define REMUL_CLIENT_BLAS_ESTIMATOR_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/blas/operands.h"

namespace remul::blas {

// What one timed product on the server has shown.
struct ServerRates {
  // Each by the second. The client's own copies count as the link's.
  double flops = 0;
  double link_bytes = 0;
  // What finding this out took.
  double seconds = 0;
};

// The seconds that a call would take on each side.
struct Estimate {
  // The estimates are rough, and a tie is better run at home.
  bool sends() const { return 1.25 * there < here; }

  double here;
  double there;
};

// Estimates the calls of one type from the best speeds that it has seen.
class Estimator {
 public:
  using Probe = absl::FunctionRef<absl::StatusOr<ServerRates>()>;

  // A BLAS's threads spin after a product, and slow what is timed next. The
  // program's is timed first, so that this errs toward staying.
  static absl::StatusOr<Estimator> Create(
      Probe probe, absl::FunctionRef<absl::StatusOr<double>()> own_flops);

  // A disturbed probe must not keep long calls at home. So before a call stays,
  // this probes again, a few times in all, for a twentieth of what has stayed.
  absl::StatusOr<Estimate> Weigh(double flops, const Cost& cost, Probe probe);

 private:
  Estimator() = default;
  // Returns the seconds that it took.
  absl::StatusOr<double> Learn(Probe probe);

  double own_flops_ = 0;
  ServerRates best_;
  double seconds_left_ = 0;
  int probes_left_ = 20;
};

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_ESTIMATOR_H_
