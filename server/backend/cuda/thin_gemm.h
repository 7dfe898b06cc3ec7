#ifndef REMUL_SERVER_BACKEND_CUDA_THIN_GEMM_H_
#define REMUL_SERVER_BACKEND_CUDA_THIN_GEMM_H_

// Our own kernel for products in which k, and m or n or both, are short.

#include <cuda_runtime_api.h>

#include "server/backend/operations.h"

namespace remul::server {

// Whether the kernel can do it, and is quicker than cuBLASLt.
bool SuitsThinGemm(const GemmShape& shape);

// One launch or two.
cudaError_t LaunchThinGemm(const GemmShape& shape, const GemmArgs& args,
                           int multiprocessors, cudaStream_t stream);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_THIN_GEMM_H_
