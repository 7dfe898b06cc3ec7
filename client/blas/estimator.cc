#include "client/blas/estimator.h"

#include <algorithm>

#include "common/status_macros.h"

namespace remul::blas {

absl::StatusOr<Estimator> Estimator::Create(
    Probe probe, absl::FunctionRef<absl::StatusOr<double>()> own_flops) {
  // The first run pays for setting up.
  constexpr int kRuns = 3;
  Estimator estimator;
  for (int run = 0; run < kRuns; ++run) {
    REMUL_ASSIGN_OR_RETURN(const double flops, own_flops());
    estimator.own_flops_ = std::max(estimator.own_flops_, flops);
  }
  for (int run = 0; run < kRuns; ++run)
    REMUL_RETURN_IF_ERROR(estimator.Learn(probe).status());
  return estimator;
}

absl::StatusOr<Estimate> Estimator::Weigh(double flops, const Cost& cost,
                                          Probe probe) {
  const auto estimate = [&] {
    return Estimate{
        .here = flops / own_flops_,
        .there = cost.bytes / best_.link_bytes + cost.flops / best_.flops};
  };
  if (!estimate().sends()) seconds_left_ += estimate().here / 20;
  while (!estimate().sends() && probes_left_ > 0 &&
         seconds_left_ >= best_.seconds) {
    REMUL_ASSIGN_OR_RETURN(const double seconds, Learn(probe));
    seconds_left_ -= seconds;
    --probes_left_;
  }
  return estimate();
}

absl::StatusOr<double> Estimator::Learn(Probe probe) {
  REMUL_ASSIGN_OR_RETURN(const ServerRates seen, probe());
  best_ = {.flops = std::max(best_.flops, seen.flops),
           .link_bytes = std::max(best_.link_bytes, seen.link_bytes),
           .seconds = best_.flops == 0 ? seen.seconds
                                       : std::min(best_.seconds, seen.seconds)};
  return seen.seconds;
}

}  // namespace remul::blas
