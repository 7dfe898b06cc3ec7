#ifndef REMUL_CLIENT_BLAS_TRIANGULAR_H_
#define REMUL_CLIENT_BLAS_TRIANGULAR_H_

#include "client/blas/call.h"

namespace remul::blas {

// A trmm or trsm as two of half the size, and the gemm by the block between
// them. Run in this order, by any BLAS, they leave the whole call's result.
struct Halves {
  // `call.k` is 2 or more.
  static Halves Of(const Call& call);

  Call first;
  Call gemm;
  Call second;
};

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_TRIANGULAR_H_
