// Launches avoid CUDA's own syntax, so that C++ tools can read this file.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#include <algorithm>
#include <cstdint>

#include "server/backend/cuda/kernels.h"

namespace remul::server {
namespace {

constexpr int kThreads = 256;

// Runs `kernel` on `rows` rows of blocks, each enough for `items` or looping.
template <typename Args>
cudaError_t Launch(void (*kernel)(Args), Args args, int64_t items, size_t rows,
                   cudaStream_t stream) {
  const auto most = static_cast<int64_t>(std::max<size_t>(4096 / rows, 1));
  const dim3 grid(std::min((items + kThreads - 1) / kThreads, most), rows);
  void* pointers[] = {&args};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), grid,
                          dim3(kThreads), pointers, 0, stream);
}

__device__ int64_t FirstItem() {
  return int64_t{blockIdx.x} * kThreads + threadIdx.x;
}
__device__ int64_t ItemStep() { return int64_t{gridDim.x} * kThreads; }

// Returns `index % size` and divides `index` by `size`.
__device__ int64_t Peel(int64_t& index, int64_t size) {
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

template <int kParts>
struct RepackArgs {
  int64_t units;
  StridedCopy::Axis outer;
  StridedCopy::Axis middle;
  StridedCopy::Axis inner;
  StridedCopy::Part parts[kParts];
};

template <typename Unit, int kParts>
__global__ void Repack(const RepackArgs<kParts> args) {
  const StridedCopy::Part part = args.parts[blockIdx.y];
  const int64_t items =
      part.count * args.middle.size * args.inner.size * args.units;
  for (int64_t item = FirstItem(); item < items; item += ItemStep()) {
    int64_t i = item;
    const int64_t unit = Peel(i, args.units);
    const int64_t l = Peel(i, args.inner.size);
    const int64_t j = Peel(i, args.middle.size);
    Unit value{};
    if (part.from != nullptr) {
      value = reinterpret_cast<const Unit*>(part.from + i * args.outer.from +
                                            j * args.middle.from +
                                            l * args.inner.from)[unit];
    }
    reinterpret_cast<Unit*>(part.to + i * args.outer.to + j * args.middle.to +
                            l * args.inner.to)[unit] = value;
  }
}

template <typename Unit, int kParts>
cudaError_t LaunchRepackBy(const StridedCopy& copy, cudaStream_t stream) {
  RepackArgs<kParts> args{copy.width / int64_t{sizeof(Unit)},
                          copy.axes[0],
                          copy.axes[1],
                          copy.axes[2],
                          {}};
  std::copy(copy.parts.begin(), copy.parts.end(), args.parts);
  return Launch(
      Repack<Unit, kParts>, args,
      args.units * args.outer.size * args.middle.size * args.inner.size,
      copy.parts.size(), stream);
}

// Moves the widest units that every address is a multiple of.
template <int kParts>
cudaError_t LaunchRepackOf(const StridedCopy& copy, cudaStream_t stream) {
  uint64_t bits = copy.width;
  for (const StridedCopy::Axis& axis : copy.axes) bits |= axis.from | axis.to;
  for (const StridedCopy::Part& part : copy.parts) {
    bits |= reinterpret_cast<uintptr_t>(part.from) |
            reinterpret_cast<uintptr_t>(part.to);
  }
  if (bits % 16 == 0) return LaunchRepackBy<uint4, kParts>(copy, stream);
  if (bits % 8 == 0) return LaunchRepackBy<uint64_t, kParts>(copy, stream);
  if (bits % 4 == 0) return LaunchRepackBy<uint32_t, kParts>(copy, stream);
  if (bits % 2 == 0) return LaunchRepackBy<uint16_t, kParts>(copy, stream);
  return LaunchRepackBy<uint8_t, kParts>(copy, stream);
}

template <typename T>
struct Elements {
  explicit Elements(const Block& block)
      : data(reinterpret_cast<T*>(block.data)),
        batch(block.stride[kBatch]),
        row(block.stride[kRows]),
        col(block.stride[kCols]) {}

  __device__ T& At(int64_t i, int64_t j, int64_t l) const {
    return data[i * batch + j * row + l * col];
  }

  T* data;
  int64_t batch;
  int64_t row;
  int64_t col;
};

template <typename T, typename Sum>
struct CombineArgs {
  int64_t items;
  int64_t rows;
  int64_t cols;
  Elements<const Sum> sums;
  Elements<const T> c;
  Elements<T> d;
  Sum alpha;
  Sum beta;
};

template <typename T, typename Sum>
__global__ void Combine(const CombineArgs<T, Sum> args) {
  for (int64_t item = FirstItem(); item < args.items; item += ItemStep()) {
    int64_t i = item;
    const int64_t col = Peel(i, args.cols);
    const int64_t row = Peel(i, args.rows);
    Sum value = 0;
    if (args.sums.data != nullptr)
      value = args.alpha * args.sums.At(i, row, col);
    if (args.c.data != nullptr)
      value += args.beta * static_cast<Sum>(args.c.At(i, row, col));
    args.d.At(i, row, col) = static_cast<T>(value);
  }
}

template <typename T, typename Sum>
cudaError_t LaunchCombineOf(const Combination& combination,
                            cudaStream_t stream) {
  const Block& d = combination.d;
  const CombineArgs<T, Sum> args{d.elements(),
                                 d.size[kRows],
                                 d.size[kCols],
                                 Elements<const Sum>(combination.sums),
                                 Elements<const T>(combination.c),
                                 Elements<T>(d),
                                 static_cast<Sum>(combination.alpha),
                                 static_cast<Sum>(combination.beta)};
  return Launch(Combine<T, Sum>, args, args.items, 1, stream);
}

}  // namespace

cudaError_t LaunchRepack(const StridedCopy& copy, cudaStream_t stream) {
  // A launch takes longer the more arguments it has.
  constexpr int kFew = 16;
  return copy.parts.size() <= kFew
             ? LaunchRepackOf<kFew>(copy, stream)
             : LaunchRepackOf<StridedCopy::kMaxParts>(copy, stream);
}

cudaError_t LaunchCombine(const Combination& combination, cudaStream_t stream) {
  switch (combination.d.dtype) {
    case DType::kF32:
      return LaunchCombineOf<float, float>(combination, stream);
    case DType::kF64:
      return LaunchCombineOf<double, double>(combination, stream);
    case DType::kF16:
      return LaunchCombineOf<__half, float>(combination, stream);
    case DType::kBF16:
      return LaunchCombineOf<__nv_bfloat16, float>(combination, stream);
  }
  return cudaErrorInvalidValue;
}

}  // namespace remul::server
