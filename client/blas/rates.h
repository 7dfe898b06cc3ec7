#ifndef REMUL_CLIENT_BLAS_RATES_H_
#define REMUL_CLIENT_BLAS_RATES_H_

#include "absl/status/statusor.h"
#include "client/blas/call.h"
#include "remul/client.h"

namespace remul::blas {

// The speeds for one type, each by the second.
struct Rates {
  // Times a product on each side.
  static absl::StatusOr<Rates> Measure(const Client& client, Type type,
                                       const OwnBlas& own);

  double own_flops;
  double server_flops;
  // The client's own copies count too.
  double link_bytes;
};

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_RATES_H_
