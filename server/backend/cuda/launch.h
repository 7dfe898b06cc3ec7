#ifndef REMUL_SERVER_BACKEND_CUDA_LAUNCH_H_
#define REMUL_SERVER_BACKEND_CUDA_LAUNCH_H_

// Launching kernels and finding their work. Kernels avoid CUDA's own syntax, so
// that C++ tools can read them.

#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#include <cstdint>

#ifndef __CUDACC__
// CUDA's headers declare these to nvcc alone.
#define __launch_bounds__(...)
void __syncthreads();
int __syncthreads_and(int predicate);
int __syncthreads_or(int predicate);
int __syncthreads_count(int predicate);
int __clz(int bits);
int __ffs(int bits);
int __ffsll(int64_t bits);
int __popcll(uint64_t bits);
template <typename T>
T atomicAdd(T* sum, T term);
template <typename T>
T atomicMax(T* largest, T value);
template <typename T>
T atomicMin(T* least, T value);
template <typename T>
T __shfl_sync(unsigned mask, T value, int lane);
template <typename T>
T __shfl_up_sync(unsigned mask, T value, int distance);
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lanes);
#endif

namespace remul::server {

// The most threads in a block.
inline constexpr int kThreads = 256;
inline constexpr int kWarpLanes = 32;
inline constexpr unsigned kAllLanes = ~0U;

template <typename Args>
cudaError_t Launch(void (*kernel)(Args), Args args, dim3 grid, dim3 block,
                   cudaStream_t stream, size_t shared_bytes = 0) {
  void* pointers[] = {&args};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), grid, block,
                          pointers, shared_bytes, stream);
}

__host__ __device__ inline int64_t DivideUp(int64_t size, int64_t by) {
  return (size + by - 1) / by;
}

// Along a block's x.
__device__ inline int Thread() { return static_cast<int>(threadIdx.x); }
__device__ inline int Threads() { return static_cast<int>(blockDim.x); }

// Returns `index % size` and divides `index` by `size`.
__device__ inline int64_t Peel(int64_t& index, int64_t size) {
  if (size == 1) return 0;
  // A 64-bit division is several times slower.
  const int64_t rest =
      ((index | size) >> 32) == 0
          ? static_cast<uint32_t>(index) / static_cast<uint32_t>(size)
          : index / size;
  const int64_t digit = index - rest * size;
  index = rest;
  return digit;
}

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_LAUNCH_H_
