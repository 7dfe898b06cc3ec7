// A block takes a warp's width of one sequence's columns, and its warps share
// out the rows.

#include "server/backend/cuda/row_access.h"
#include "server/backend/cuda/row_kernels.h"
#include "server/backend/numbers.h"

namespace remul::server {
namespace {

constexpr int kWarps = kThreads / kWarpLanes;

template <typename T>
__global__ void Pool(const Pooling pooling) {
  __shared__ float sums[kWarps][kWarpLanes];
  int begin = pooling.starts[blockIdx.x];
  int end = pooling.starts[blockIdx.x + 1];
  if (begin == end) return;
  if (pooling.kind == Pooling::Kind::kFirst) end = begin + 1;
  if (pooling.kind == Pooling::Kind::kLast) begin = end - 1;
  const int64_t col = int64_t{blockIdx.y} * kWarpLanes + Thread();
  const auto warp = static_cast<int>(threadIdx.y);
  float sum = -0.0F;
  if (col < pooling.width) {
#pragma unroll 4
    for (int row = begin + warp; row < end; row += kWarps)
      sum += Widen(*At<T>(pooling.x, row, col));
  }
  sums[warp][Thread()] = sum;
  __syncthreads();
  if (warp != 0 || col >= pooling.width) return;
  for (int other = 1; other < kWarps; ++other) sum += sums[other][Thread()];
  *At<T>(pooling.out, blockIdx.x, col) =
      Convert<T>(sum / static_cast<float>(end - begin));
}

}  // namespace

cudaError_t LaunchPool(const Pooling& pooling, cudaStream_t stream) {
  return WithFloatType(pooling.x.dtype, [&]<typename T>(T* /*type*/) {
    return Launch(Pool<T>, pooling,
                  dim3(pooling.sequences, DivideUp(pooling.width, kWarpLanes)),
                  dim3(kWarpLanes, kWarps), stream);
  });
}

}  // namespace remul::server
