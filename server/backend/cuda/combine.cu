// A thread combines a few elements of one row, its lanes. They are neighbours
// if whole packs of them are aligned. If not, neighbouring threads take
// neighbouring elements, so that a warp's accesses are still contiguous.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

#include "server/backend/cuda/kernels.h"
#include "server/backend/cuda/pack.h"
#include "server/backend/formula.h"

namespace remul::server {
namespace {

template <typename D>
constexpr int kLanesOf = sizeof(D) == 1 ? 8 : 16 / sizeof(D);

// A thread's elements.
struct Place {
  int64_t batch;
  int64_t row;
  int64_t col;
  // Columns from one lane to the next.
  int step;
  // The lanes that lie within the row.
  uint32_t mask;
};

template <typename T, int kLanes>
class Operand {
 public:
  using Lanes = Pack<T, kLanes>;

  explicit Operand(const MatrixBatch& matrices) : elements_(matrices) {
    auto bits = reinterpret_cast<uintptr_t>(matrices.data);
    for (const int axis : {kBatch, kRows}) {
      if (matrices.size[axis] > 1) bits |= matrices.stride[axis] * sizeof(T);
    }
    packed_ = matrices.stride[kCols] == 1 && bits % alignof(Lanes) == 0;
  }

  __host__ __device__ bool exists() const { return elements_.data != nullptr; }
  // Whether each thread may take neighbours without slowing it down.
  bool suits_packs() const {
    return !exists() || packed_ || elements_.col == 0;
  }

  __device__ Lanes Load(const Place& place) const {
    Lanes lanes{};
    if (!exists()) return lanes;
    const T* from = elements_.At(place.batch, place.row, place.col);
    if (IsWhole(place)) return *reinterpret_cast<const Lanes*>(from);
    if (elements_.col != 0)
      return Lanes::Gather(from, place.step * elements_.col, place.mask);
    const T value = *from;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) lanes.Put(i, value);
    return lanes;
  }

  __device__ void Store(const Place& place, const Lanes& lanes) const {
    T* to = elements_.At(place.batch, place.row, place.col);
    if (IsWhole(place)) {
      *reinterpret_cast<Lanes*>(to) = lanes;
    } else {
      lanes.Scatter(to, place.step * elements_.col, place.mask);
    }
  }

 private:
  __device__ bool IsWhole(const Place& place) const {
    return packed_ && place.step == 1 && place.mask == (1U << kLanes) - 1;
  }

  Elements<T> elements_;
  bool packed_;
};

// Any combination but the widening of fp8. It computes in `Number`.
template <typename D, typename Summed, typename Number>
class Epilogue {
 public:
  static constexpr int kLanes = kLanesOf<D>;

  explicit Epilogue(const Combination& combination)
      : formula_(combination),
        sums_(combination.sums),
        c_(combination.c),
        d_(combination.d),
        bias_(combination.bias.dtype == combination.d.dtype ? combination.bias
                                                            : MatrixBatch()),
        f32_bias_(bias_.exists() ? MatrixBatch() : combination.bias),
        row_scale_(combination.row_scale),
        col_scale_(combination.col_scale) {}

  bool suits_packs() const {
    return sums_.suits_packs() && c_.suits_packs() && d_.suits_packs();
  }

  __device__ void Apply(const Place& place) const {
    Terms terms{sums_.Load(place), c_.Load(place), bias_.Load(place)};
    if constexpr (kNarrow) {
      terms.f32_bias = f32_bias_.Load(place);
      terms.has_f32_bias = f32_bias_.exists();
    }
    if constexpr (!kIsComplex<D>) {
      terms.row_scale = row_scale_.Load(place);
      terms.col_scale = col_scale_.Load(place);
    }
    Number values[kLanes];
    formula_.Evaluate(terms, kLanes, values);
    Pack<D, kLanes> result{};
#pragma unroll
    for (int i = 0; i < kLanes; ++i) result.Put(i, Convert<D>(values[i]));
    d_.Store(place, result);
  }

 private:
  static constexpr bool kNarrow = sizeof(D) < sizeof(float);
  using Scale = std::conditional_t<kNarrow, float, D>;

  struct Terms {
    __device__ Number Sum(int i) const { return Convert<Number>(sums.Get(i)); }
    __device__ Number C(int i) const { return Convert<Number>(c.Get(i)); }
    __device__ Number Bias(int i) const {
      return has_f32_bias ? f32_bias.Get(i) : Convert<Scale>(bias.Get(i));
    }
    __device__ Number RowScale(int i) const { return row_scale.Get(i); }
    __device__ Number ColScale(int i) const { return col_scale.Get(i); }

    Pack<Summed, kLanes> sums;
    Pack<D, kLanes> c;
    Pack<D, kLanes> bias;
    Pack<Scale, kLanes> f32_bias;
    Pack<Scale, kLanes> row_scale;
    Pack<Scale, kLanes> col_scale;
    bool has_f32_bias;
  };

  Formula<Number> formula_;
  Operand<Summed, kLanes> sums_;
  Operand<D, kLanes> c_;
  Operand<D, kLanes> d_;
  // One of these at most exists.
  Operand<D, kLanes> bias_;
  Operand<Scale, kLanes> f32_bias_;
  Operand<Scale, kLanes> row_scale_;
  Operand<Scale, kLanes> col_scale_;
};

template <typename Narrow>
class Widening {
 public:
  static constexpr int kLanes = kLanesOf<__half>;

  explicit Widening(const Combination& combination)
      : from_(combination.c), to_(combination.d) {}

  bool suits_packs() const { return from_.suits_packs() && to_.suits_packs(); }

  __device__ void Apply(const Place& place) const {
    const Pack<Narrow, kLanes> narrow = from_.Load(place);
    Pack<__half, kLanes> wide{};
#pragma unroll
    for (int i = 0; i < kLanes; ++i)
      wide.Put(i, Convert<__half>(narrow.Get(i)));
    to_.Store(place, wide);
  }

 private:
  Operand<Narrow, kLanes> from_;
  Operand<__half, kLanes> to_;
};

template <typename Work>
struct CombineArgs {
  Work work;
  bool packs;
  int64_t batches;
  int64_t rows;
  int64_t cols;
  // Where the grid starts.
  int64_t first_batch;
  int64_t first_row;
};

// The grid's x, y and z run along columns, rows and the batch.
template <typename Work>
__global__ void __launch_bounds__(kThreads, 4)
    Combine(const CombineArgs<Work> args) {
  Place place{
      .batch = args.first_batch + (blockIdx.z * blockDim.z + threadIdx.z),
      .row = args.first_row + (blockIdx.y * blockDim.y + threadIdx.y),
      .col = int64_t{blockIdx.x} * blockDim.x * Work::kLanes +
             int64_t{threadIdx.x} * (args.packs ? Work::kLanes : 1),
      .step = args.packs ? 1 : Threads(),
      .mask = (1U << Work::kLanes) - 1};
  const int64_t left = args.cols - place.col;
  if (place.batch >= args.batches || place.row >= args.rows || left <= 0)
    return;
  for (int last = (Work::kLanes - 1) * place.step; last >= left;
       last -= place.step) {
    place.mask >>= 1;
  }
  args.work.Apply(place);
}

template <typename Work>
cudaError_t LaunchWork(const Combination& combination, cudaStream_t stream) {
  // CUDA's limits, on a block's z and on a grid's y and z.
  constexpr int64_t kMostDepth = 64;
  constexpr int64_t kMostBlocks = 65535;
  const auto [batches, rows, cols] = combination.d.size;
  const int64_t packs = DivideUp(cols, Work::kLanes);
  const int64_t x = std::min<int64_t>(packs, kThreads);
  const int64_t y = std::min(rows, kThreads / x);
  const int64_t z = std::min({batches, kThreads / (x * y), kMostDepth});
  const Work work(combination);
  for (int64_t batch = 0; batch < batches; batch += z * kMostBlocks) {
    for (int64_t row = 0; row < rows; row += y * kMostBlocks) {
      const dim3 grid(DivideUp(packs, x),
                      std::min(DivideUp(rows - row, y), kMostBlocks),
                      std::min(DivideUp(batches - batch, z), kMostBlocks));
      const cudaError_t error =
          Launch(Combine<Work>,
                 {work, work.suits_packs(), batches, rows, cols, batch, row},
                 grid, dim3(x, y, z), stream);
      if (error != cudaSuccess) return error;
    }
  }
  return cudaSuccess;
}

template <typename D>
cudaError_t LaunchInF32(const Combination& combination, cudaStream_t stream) {
  return combination.sums.dtype == DType::kI32
             ? LaunchWork<Epilogue<D, int32_t, float>>(combination, stream)
             : LaunchWork<Epilogue<D, float, float>>(combination, stream);
}

template <typename D>
using OfOneType = Epilogue<D, D, D>;

}  // namespace

cudaError_t LaunchCombine(const Combination& combination, cudaStream_t stream) {
  const Combination turned = AlongMemory(combination);
  if (turned.c.data != nullptr && IsFp8(turned.c.dtype)) {
    return turned.c.dtype == DType::kF8E4M3
               ? LaunchWork<Widening<Float8E4M3>>(turned, stream)
               : LaunchWork<Widening<Float8E5M2>>(turned, stream);
  }
  switch (turned.d.dtype) {
    case DType::kF32:
      return LaunchInF32<float>(turned, stream);
    case DType::kF16:
      return LaunchInF32<__half>(turned, stream);
    case DType::kBF16:
      return LaunchInF32<__nv_bfloat16>(turned, stream);
    case DType::kI8:
      return LaunchWork<Epilogue<int8_t, int32_t, double>>(turned, stream);
    case DType::kF64:
      return LaunchWork<OfOneType<double>>(turned, stream);
    case DType::kC64:
      return LaunchWork<OfOneType<Complex<float>>>(turned, stream);
    case DType::kC128:
      return LaunchWork<OfOneType<Complex<double>>>(turned, stream);
    default:
      return cudaErrorInvalidValue;
  }
}

}  // namespace remul::server
