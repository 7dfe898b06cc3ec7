#ifndef REMUL_SERVER_BACKEND_CPU_TINY_GEMM_H_
#define REMUL_SERVER_BACKEND_CPU_TINY_GEMM_H_

// Products so small that a call of OpenBLAS takes longer than their arithmetic.

#include "server/backend/operations.h"

namespace remul::server {

bool SuitsHostTinyGemm(const GemmShape& shape);

// On the calling thread, for a shape that suits.
void HostTinyGemm(const GemmShape& shape, const GemmArgs& args);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CPU_TINY_GEMM_H_
