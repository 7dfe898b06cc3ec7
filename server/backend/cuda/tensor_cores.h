#ifndef REMUL_SERVER_BACKEND_CUDA_TENSOR_CORES_H_
#define REMUL_SERVER_BACKEND_CUDA_TENSOR_CORES_H_

// The instructions of sm_80 that multiply halves, and bring them to hand. In a
// 16 x 8 result, lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "server/backend/cuda/launch.h"
#include "server/backend/numbers.h"

namespace remul::server {

// Whether the current GPU runs a form of `kernel` that has them.
template <typename Args>
bool HasTensorCode(void (*kernel)(Args)) {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(
                                                kernel)) == cudaSuccess &&
         attributes.ptxVersion >= 80;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

__device__ inline uint32_t Shared(const void* address) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(address));
}

// Starts to copy 16 bytes to shared memory, or zeros unless `wanted`.
__device__ inline void StartCopy(void* to, const void* from, bool wanted) {
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(Shared(to)),
      "l"(from), "r"(wanted ? 16 : 0)
      : "memory");
}

__device__ inline void EndCopyGroup() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all of the block's groups of copies but the last `kPending`.
template <int kPending>
__device__ void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  __syncthreads();
}

// Loads four 8 x 8 matrices. Lane i gives row i % 8 of matrix i / 8.
template <bool kTransposed>
__device__ void LoadMatrices(const void* row, uint32_t (&to)[4]) {
  if constexpr (kTransposed) {
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
        : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
        : "r"(Shared(row))
        : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(Shared(row))
                 : "memory");
  }
}

// d += a @ b, of 16 x 16 and 16 x 8.
template <typename T>
__device__ void MultiplyAdd(const uint32_t (&a)[4], const uint32_t* b,
                            float (&d)[4]) {
#define REMUL_MMA(type)                                            \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, __half>) {
    REMUL_MMA("f16");
  } else {
    REMUL_MMA("bf16");
  }
#undef REMUL_MMA
}

template <typename T>
__device__ uint32_t TwoHalves(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    return static_cast<uint32_t>(ToBits(__floats2half2_rn(low, high)));
  } else {
    return static_cast<uint32_t>(ToBits(__floats2bfloat162_rn(low, high)));
  }
}

#endif

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_TENSOR_CORES_H_
