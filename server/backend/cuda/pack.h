#ifndef REMUL_SERVER_BACKEND_CUDA_PACK_H_
#define REMUL_SERVER_BACKEND_CUDA_PACK_H_

// How kernels reach elements: by strides, and several at a time.

#include "server/backend/cuda/launch.h"
#include "server/backend/numbers.h"
#include "server/core/matrix_batch.h"

namespace remul::server {

// A MatrixBatch's address and strides.
template <typename T>
struct Elements {
  explicit Elements(const MatrixBatch& matrices)
      : data(reinterpret_cast<T*>(matrices.data)),
        batch(matrices.stride[kBatch]),
        row(matrices.stride[kRows]),
        col(matrices.stride[kCols]) {}

  __device__ T* At(int64_t i, int64_t j, int64_t l) const {
    return data + i * batch + j * row + l * col;
  }

  T* data;
  int64_t batch;
  int64_t row;
  int64_t col;
};

// Elements in registers, which move to and from memory in the widest accesses.
// Narrow ones share words until they are used, so that nothing waits for a
// load before the next one is issued. Indices must be known at compile time.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Pack {
  static constexpr int kBits = 8 * sizeof(T);
  static constexpr int kInWord = kBits < 32 ? 32 / kBits : 1;
  using Word = std::conditional_t<kInWord == 1, T, uint32_t>;

  // Reads those elements whose bit is set in `mask`. The others are zero.
  __device__ static Pack Gather(const T* from, int64_t stride, uint32_t mask) {
    Pack pack{};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if ((mask >> i & 1) != 0) pack.Put(i, from[i * stride]);
    }
    return pack;
  }

  __device__ void Scatter(T* to, int64_t stride, uint32_t mask) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if ((mask >> i & 1) != 0) to[i * stride] = Get(i);
    }
  }

  __device__ T Get(int i) const {
    if constexpr (kInWord == 1) {
      return words[i];
    } else {
      return FromBits<T>(words[i / kInWord] >> (i % kInWord * kBits));
    }
  }

  // The element is zero so far.
  __device__ void Put(int i, T value) {
    if constexpr (kInWord == 1) {
      words[i] = value;
    } else {
      words[i / kInWord] |= static_cast<uint32_t>(ToBits(value))
                            << (i % kInWord * kBits);
    }
  }

  Word words[kCount / kInWord];
};

// A mask of the lanes below `count`, out of `lanes`, which is below 32.
// It does not clamp `count`: CUDA 13.0 fuses such a clamp with a test of its
// result, and on Hopper compute-sanitizer then sees that test pass for 0.
__device__ inline uint32_t FirstLanes(int64_t count, int lanes) {
  if (count <= 0) return 0;
  return ~0U >> (32 - (count < lanes ? count : lanes));
}

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_PACK_H_
