#ifndef REMUL_CLIENT_BLAS_PRECISION_H_
#define REMUL_CLIENT_BLAS_PRECISION_H_

#include "client/blas/call.h"
#include "remul/matmul.h"

namespace remul::blas {

// What $REMUL_BLAS_PRECISION asks for products of this type.
Precision PrecisionOf(Type type);

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_PRECISION_H_
