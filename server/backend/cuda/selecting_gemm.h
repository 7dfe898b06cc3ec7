#ifndef REMUL_SERVER_BACKEND_CUDA_SELECTING_GEMM_H_
#define REMUL_SERVER_BACKEND_CUDA_SELECTING_GEMM_H_

// Our own kernel for a product of which only each row's best is wanted.

#include <cuda_runtime_api.h>

#include "server/backend/operations.h"

namespace remul::server {

// Whether the current GPU has it.
bool HasSelectingGemm();

// For a shape with `selected_cols`.
cudaError_t LaunchSelectingGemm(const GemmShape& shape, const GemmArgs& args,
                                cudaStream_t stream);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_SELECTING_GEMM_H_
