#ifndef REMUL_CLIENT_BLAS_RATES_H_
#define REMUL_CLIENT_BLAS_RATES_H_

#include "absl/status/statusor.h"
#include "client/blas/call.h"
#include "client/blas/estimator.h"
#include "remul/client.h"

namespace remul::blas {

// Each times one product.
absl::StatusOr<double> MeasureOwnFlops(const OwnBlas& own, Type type);
absl::StatusOr<ServerRates> MeasureServer(const Client& client, Type type);

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_RATES_H_
