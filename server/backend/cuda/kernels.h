#ifndef REMUL_SERVER_BACKEND_CUDA_KERNELS_H_
#define REMUL_SERVER_BACKEND_CUDA_KERNELS_H_

// The kernels that cuBLASLt lacks. Each call is one launch, unless it has more
// rows than a grid.

#include <cuda_runtime_api.h>

#include "server/backend/operations.h"

namespace remul::server {

struct ProductGroup;
struct Splitting;
struct Unscaling;

cudaError_t LaunchProductGroup(const ProductGroup& group, cudaStream_t stream);
// Three launches.
cudaError_t LaunchSplit(const Splitting& splitting, cudaStream_t stream);
cudaError_t LaunchUnscale(const Unscaling& unscaling, cudaStream_t stream);
cudaError_t LaunchRepack(const StridedCopy& copy, cudaStream_t stream);
cudaError_t LaunchCombine(const Combination& combination, cudaStream_t stream);
cudaError_t LaunchSelect(const Selection& selection, cudaStream_t stream);
cudaError_t LaunchRank(const Ranking& ranking, cudaStream_t stream);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_KERNELS_H_
