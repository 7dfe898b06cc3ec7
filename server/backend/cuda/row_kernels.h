#ifndef REMUL_SERVER_BACKEND_CUDA_ROW_KERNELS_H_
#define REMUL_SERVER_BACKEND_CUDA_ROW_KERNELS_H_

// The row operations. Each call is one launch.

#include <cuda_runtime_api.h>

#include "server/backend/row_operations.h"

namespace remul::server {

cudaError_t LaunchMapRows(const RowPass& pass, cudaStream_t stream);
cudaError_t LaunchPool(const Pooling& pooling, cudaStream_t stream);
cudaError_t LaunchAttend(const Attention& attention, cudaStream_t stream);

// The quick form of LaunchAttend: for halves, in aligned heads of up to 128
// columns, on a GPU for which it has been compiled as sm_80 or later.
bool SuitsTensorCores(const Attention& attention);
cudaError_t LaunchTensorAttend(const Attention& attention, cudaStream_t stream);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_ROW_KERNELS_H_
