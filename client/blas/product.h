#ifndef REMUL_CLIENT_BLAS_PRODUCT_H_
#define REMUL_CLIENT_BLAS_PRODUCT_H_

// gemm, symm and hemm: one product on the server.

#include "absl/status/status.h"
#include "client/blas/call.h"
#include "client/blas/operands.h"
#include "remul/client.h"

namespace remul::blas {

Cost CostOfProduct(const Call& call);

// After a failure C is as it was, if beta makes it an input: the client leaves
// no input half written.
absl::Status SendProduct(const Client& client, const Call& call);

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_PRODUCT_H_
