#ifndef REMUL_SERVER_BACKEND_CUDA_ROW_ACCESS_H_
#define REMUL_SERVER_BACKEND_CUDA_ROW_ACCESS_H_

// How the row kernels reach their operands, and each other's registers.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>

#include "server/backend/cuda/launch.h"
#include "server/backend/row_operations.h"

namespace remul::server {

// Calls `use` with a null pointer to the type of elements that `dtype` names.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <typename Use>
__host__ __device__ auto WithFloatType(DType dtype, Use use) {
  if (dtype == DType::kF16) return use(static_cast<__half*>(nullptr));
  if (dtype == DType::kBF16) return use(static_cast<__nv_bfloat16*>(nullptr));
  return use(static_cast<float*>(nullptr));
}

template <typename T>
__device__ T* At(const RowOperand& operand, int64_t row, int64_t col) {
  return reinterpret_cast<T*>(operand.data) + row * operand.pitch + col;
}

struct Plus {
  __device__ float operator()(float x, float y) const { return x + y; }
};
struct Larger {
  __device__ float operator()(float x, float y) const { return fmaxf(x, y); }
};

// Joins the values of each group of `lanes` neighbours, a power of two, and
// gives all of them the result. Every lane of the warp must call it.
template <typename Join>
__device__ float JoinLanes(float value, int lanes, Join join) {
#pragma unroll
  for (int distance = kWarpLanes / 2; distance > 0; distance /= 2) {
    if (distance < lanes)
      value = join(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_ROW_ACCESS_H_
