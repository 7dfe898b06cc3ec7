// A block takes a group of small matrices at a time: it spreads their elements
// over shared memory, multiplies there, and writes the results out in order. A
// thread moves the same elements of every group, so it finds their places once.
// A tall or wide matrix is a series of small ones that share an operand.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

#include "server/backend/cuda/launch.h"
#include "server/backend/cuda/thin_gemm.h"
#include "server/backend/numbers.h"

namespace remul::server {
namespace {

// Offsets within a group have 32 bits, half for its matrices and half for their
// lines.
constexpr int64_t kMostSpan = int64_t{1} << 31;
// A kernel gets more only by asking.
constexpr int kUsualSharedBytes = 48 << 10;
constexpr int kMostSharedBytes = 64 << 10;

// How many elements of each operand a thread moves for a group.
constexpr int MovesOf(int64_t element_bytes) {
  return element_bytes <= 4 ? 8 : 4;
}
template <typename T>
constexpr int kMoves = MovesOf(sizeof(T));

// A thread computes a square of sums with this side.
template <typename T>
constexpr int kSide = sizeof(T) <= 4 ? 4 : 2;

// Aligned, so that it takes one access.
template <typename Real>
struct alignas(2 * sizeof(Real)) Pair {
  Real real;
  Real imag;
};
template <typename T>
constexpr bool kIsPair = false;
template <typename Real>
constexpr bool kIsPair<Pair<Real>> = true;

template <typename T>
struct alignas(16) Vector {
  Widened<T> at[kSide<T>];
};

template <typename Real>
__device__ Real MultiplyAdd(Real x, Real y, Real sum) {
  return std::fma(x, y, sum);
}
template <typename Real>
__device__ Pair<Real> MultiplyAdd(Pair<Real> x, Pair<Real> y, Pair<Real> sum) {
  return {std::fma(-x.imag, y.imag, std::fma(x.real, y.real, sum.real)),
          std::fma(x.imag, y.real, std::fma(x.real, y.imag, sum.imag))};
}

// A real factor keeps an infinite part of `x` from the other part.
template <typename Real>
__device__ Real AddScaled(Real factor, Real x, Real sum) {
  return std::fma(factor, x, sum);
}
template <typename Real>
__device__ Pair<Real> AddScaled(Pair<Real> factor, Pair<Real> x,
                                Pair<Real> sum) {
  if (factor.imag != 0) return MultiplyAdd(factor, x, sum);
  return {std::fma(factor.real, x.real, sum.real),
          std::fma(factor.real, x.imag, sum.imag)};
}

// Matrices whose elements lie in `lines` contiguous runs of `length`.
struct Operand {
  __device__ int elements() const { return lines * length; }

  // From the start of a group, of its element number `index`.
  __device__ uint32_t OffsetOf(uint32_t index) const {
    const uint32_t line = index / length;
    return line / lines * static_cast<uint32_t>(stride) +
           line % lines * leading + index % length;
  }

  std::byte* data;
  // From one series to the next, and from one of its matrices to the next.
  int64_t series_stride;
  int64_t stride;
  uint32_t leading;
  int lines;
  int length;
};

// In shared memory, a matrix of a or b has a row of vectors for each l below k.
struct Input : Operand {
  // Both count vectors, and are odd so that neighbours lie in different banks.
  int row_pitch;
  int matrix_pitch;
  bool along_k;
  bool conjugate;
};

template <typename T>
struct ThinArgs {
  Input a;
  Input b;
  Operand d;
  int k;
  int64_t series;
  // Matrices in a series, and in a group.
  int64_t count;
  int group;
  // Whether d has the type of the sums.
  bool wide;
  bool adds;
  Widened<T> alpha;
  Widened<T> beta;
};

// A thread's share of the groups of an input.
template <typename T>
class Mover {
 public:
  __device__ explicit Mover(const Input& input) : input_(input) {
#pragma unroll
    for (int i = 0; i < kMoves<T>; ++i) {
      const uint32_t index = i * kThreads + Thread();
      const uint32_t along = index % input.length;
      const uint32_t line = index / input.length % input.lines;
      const uint32_t matrix = index / input.length / input.lines;
      offsets_[i] = input.OffsetOf(index);
      const uint32_t place =
          (matrix * input.matrix_pitch +
           (input.along_k ? along : line) * input.row_pitch) *
              kSide<T> +
          (input.along_k ? line : along);
      places_[i / 2] |= (place & 0xffff) << (i % 2 * 16);
    }
  }

  // Starts to read `count` matrices of a series, from number `first` on.
  __device__ void Load(int64_t series, int64_t first, int count) {
    const T* from = reinterpret_cast<const T*>(input_.data) +
                    series * input_.series_stride + first * input_.stride;
    const int left = count * input_.elements() - Thread();
#pragma unroll
    for (int i = 0; i < kMoves<T>; ++i) {
      if (i * kThreads < left) values_[i] = from[offsets_[i]];
    }
  }

  __device__ void Store(Vector<T>* to, int count) const {
    const int left = count * input_.elements() - Thread();
#pragma unroll
    for (int i = 0; i < kMoves<T>; ++i) {
      if (i * kThreads >= left) continue;
      Widened<T> value = Widen(values_[i]);
      if constexpr (kIsPair<T>) {
        if (input_.conjugate) value.imag = -value.imag;
      }
      reinterpret_cast<Widened<T>*>(
          to)[places_[i / 2] >> (i % 2 * 16) & 0xffff] = value;
    }
  }

 private:
  const Input& input_;
  uint32_t offsets_[kMoves<T>];
  // In shared memory. Two share a register.
  uint32_t places_[kMoves<T> / 2] = {};
  T values_[kMoves<T>] = {};
};

// Leaves the sums of `count` matrices packed in `d`.
template <typename T>
__device__ void Multiply(const ThinArgs<T>& args, int count, const Vector<T>* a,
                         const Vector<T>* b, Widened<T>* d) {
  const int m = args.d.lines;
  const int n = args.d.length;
  const uint32_t down = (m + kSide<T> - 1) / kSide<T>;
  const uint32_t across = (n + kSide<T> - 1) / kSide<T>;
  for (uint32_t square = Thread(); square < count * down * across;
       square += kThreads) {
    const auto col = static_cast<int>(square % across);
    const auto row = static_cast<int>(square / across % down);
    const auto matrix = static_cast<int>(square / across / down);
    int in_a = matrix * args.a.matrix_pitch + row;
    int in_b = matrix * args.b.matrix_pitch + col;
    Widened<T> sums[kSide<T>][kSide<T>] = {};
#pragma unroll 2
    for (int l = 0; l < args.k; ++l) {
      const Vector<T> x = a[in_a];
      const Vector<T> y = b[in_b];
      in_a += args.a.row_pitch;
      in_b += args.b.row_pitch;
#pragma unroll
      for (int i = 0; i < kSide<T>; ++i) {
#pragma unroll
        for (int j = 0; j < kSide<T>; ++j)
          sums[i][j] = MultiplyAdd(x.at[i], y.at[j], sums[i][j]);
      }
    }
    const int corner = (matrix * m + row * kSide<T>)*n + col * kSide<T>;
#pragma unroll
    for (int i = 0; i < kSide<T>; ++i) {
#pragma unroll
      for (int j = 0; j < kSide<T>; ++j) {
        if (i < m - row * kSide<T> && j < n - col * kSide<T>)
          d[corner + i * n + j] = sums[i][j];
      }
    }
  }
}

// Finishes a thread's share of the sums, and writes it as `Result`.
template <typename Result, typename T>
__device__ void Write(const ThinArgs<T>& args, int64_t start, int count,
                      const uint32_t (&offsets)[kMoves<T>],
                      const Widened<T>* sums) {
  Result* to = reinterpret_cast<Result*>(args.d.data) + start;
  const int left = count * args.d.elements() - Thread();
#pragma unroll
  for (int i = 0; i < kMoves<T>; ++i) {
    if (i * kThreads >= left) continue;
    Widened<T> value = AddScaled(args.alpha, sums[i * kThreads + Thread()], {});
    if constexpr (sizeof(Result) >= 4) {
      if (args.adds) value = AddScaled(args.beta, to[offsets[i]], value);
    }
    to[offsets[i]] = static_cast<Result>(value);
  }
}

}  // namespace

// Room for a group of a, of b and of d, sized at the launch.
extern __shared__ uint4 thin_memory[];

namespace {

template <typename T>
__global__ void __launch_bounds__(kThreads, sizeof(T) < 16 ? 3 : 2)
    ThinGemm(const __grid_constant__ ThinArgs<T> args) {
  auto* const a = reinterpret_cast<Vector<T>*>(thin_memory);
  Vector<T>* const b = a + int64_t{args.group} * args.a.matrix_pitch;
  auto* const d = reinterpret_cast<Widened<T>*>(b + int64_t{args.group} *
                                                        args.b.matrix_pitch);
  Mover<T> from_a(args.a);
  Mover<T> from_b(args.b);
  uint32_t offsets[kMoves<T>];
#pragma unroll
  for (int i = 0; i < kMoves<T>; ++i)
    offsets[i] = args.d.OffsetOf(i * kThreads + Thread());

  // The next group is on its way while this one is multiplied.
  const int64_t groups = DivideUp(args.count, args.group);
  int64_t next_start = 0;
  int next_count = 0;
  const auto load = [&](int64_t item) {
    next_count = 0;
    if (item >= args.series * groups) return;
    const int64_t first = Peel(item, groups) * args.group;
    next_count = args.count - first < args.group
                     ? static_cast<int>(args.count - first)
                     : args.group;
    next_start = item * args.d.series_stride + first * args.d.stride;
    from_a.Load(item, first, next_count);
    from_b.Load(item, first, next_count);
  };
  load(blockIdx.x);
  // NOLINTNEXTLINE(bugprone-infinite-loop): `load` sets next_count.
  for (int64_t item = blockIdx.x; next_count > 0;) {
    const int64_t start = next_start;
    const int count = next_count;
    from_a.Store(a, count);
    from_b.Store(b, count);
    __syncthreads();
    load(item += gridDim.x);
    Multiply(args, count, a, b, d);
    __syncthreads();
    if (sizeof(T) >= 4 || args.wide) {
      Write<Widened<T>>(args, start, count, offsets, d);
    } else {
      Write<T>(args, start, count, offsets, d);
    }
  }
}

// `count` products of m x n for each matrix of the batch. They follow one
// another along the longer of the shape's m and n, from `first` on.
struct Series {
  int m;
  int n;
  int64_t first;
  int64_t count;
};

template <typename T>
class Launcher {
 public:
  Launcher(const GemmShape& shape, const GemmArgs& args, int multiprocessors,
           cudaStream_t stream)
      : shape_(shape),
        args_(args),
        multiprocessors_(multiprocessors),
        stream_(stream),
        tall_(shape.m >= shape.n) {}

  cudaError_t Run() const {
    const int64_t length = tall_ ? shape_.m : shape_.n;
    const auto breadth = static_cast<int>(tall_ ? shape_.n : shape_.m);
    const auto run = [&](int64_t part, int64_t first, int64_t count) {
      const auto size = static_cast<int>(part);
      return Run(
          {tall_ ? size : breadth, tall_ ? breadth : size, first, count});
    };
    const int64_t most = kElements / std::max<int64_t>(breadth, shape_.k);
    if (length <= most) return run(length, 0, 1);
    const int64_t part = most / 8 * 8;
    const int64_t rest = length % part;
    const cudaError_t error = run(part, 0, length / part);
    return error != cudaSuccess || rest == 0 ? error
                                             : run(rest, length - rest, 1);
  }

 private:
  // The most that a group has of each operand.
  static constexpr int kElements = kMoves<T> * kThreads;

  static Widened<T> ToSum(Scalar scalar) {
    if constexpr (kIsPair<T>) {
      using Real = decltype(T::real);
      return {static_cast<Real>(scalar.real()),
              static_cast<Real>(scalar.imag())};
    } else {
      return static_cast<Widened<T>>(scalar.real());
    }
  }

  // `step` is the operand's stride along the series' axis, or 0 if it lacks it.
  Operand Describe(const Series& series, const std::byte* data, DType dtype,
                   const GemmShape::Matrix& matrix, int rows, int cols,
                   int64_t step) const {
    const bool single = series.count == 1;
    return {const_cast<std::byte*>(data) + series.first * step * SizeOf(dtype),
            matrix.batch_stride,
            single ? matrix.batch_stride : step * (tall_ ? series.m : series.n),
            static_cast<uint32_t>(matrix.leading),
            matrix.column_major ? cols : rows,
            matrix.column_major ? rows : cols};
  }

  // `side` is m for a, and n for b.
  Input AsInput(const Operand& operand, int side, bool along_k,
                bool conjugate) const {
    const auto row_pitch = static_cast<int>(DivideUp(side, kSide<T>)) | 1;
    return {operand, row_pitch, static_cast<int>(shape_.k * row_pitch) | 1,
            along_k, conjugate};
  }

  cudaError_t Run(const Series& series) const {
    const auto step = [&](const GemmShape::Matrix& matrix) {
      return tall_ == matrix.column_major ? 1 : matrix.leading;
    };
    const auto [m, n, first, count] = series;
    const auto k = static_cast<int>(shape_.k);
    const GemmTypes types = shape_.types;
    ThinArgs<T> args{
        .a = AsInput(Describe(series, args_.a, types.a, shape_.a, m, k,
                              tall_ ? step(shape_.a) : 0),
                     m, !shape_.a.column_major, shape_.a.conjugate),
        .b = AsInput(Describe(series, args_.b, types.b, shape_.b, k, n,
                              tall_ ? 0 : step(shape_.b)),
                     n, shape_.b.column_major, shape_.b.conjugate),
        .d = Describe(series, args_.d, types.d, shape_.d, m, n, step(shape_.d)),
        .k = k,
        .series = count == 1 ? 1 : shape_.batch,
        .count = count == 1 ? shape_.batch : count,
        .wide = SizeOf(types.d) >= 4,
        .adds = args_.beta != 0.0,
        .alpha = ToSum(args_.alpha),
        .beta = ToSum(args_.beta)};

    // Every multiprocessor gets as many blocks, whether it holds 1, 2 or 3.
    const int64_t blocks = int64_t{6} * multiprocessors_;
    const auto bytes = static_cast<int64_t>(
        (args.a.matrix_pitch + args.b.matrix_pitch) * sizeof(Vector<T>) +
        sizeof(Widened<T>) * m * n);
    const int64_t stride =
        std::max({args.a.stride, args.b.stride, args.d.stride, int64_t{1}});
    args.group = static_cast<int>(std::max<int64_t>(
        std::min({int64_t{kElements / std::max({m * k, k * n, m * n})},
                  kUsualSharedBytes / bytes, kMostSpan / stride, args.count}),
        1));
    if (bytes > kUsualSharedBytes) {
      const cudaError_t error = cudaFuncSetAttribute(
          reinterpret_cast<const void*>(ThinGemm<T>),
          cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes);
      if (error != cudaSuccess) return error;
    }
    const int64_t items = args.series * DivideUp(args.count, args.group);
    return Launch(ThinGemm<T>, args, dim3(std::min(items, blocks)),
                  dim3(kThreads), stream_, args.group * bytes);
  }

  const GemmShape& shape_;
  const GemmArgs& args_;
  const int multiprocessors_;
  cudaStream_t stream_;
  const bool tall_;
};

bool FitsThinGemm(const GemmShape& shape) {
  const int64_t elements = int64_t{MovesOf(SizeOf(shape.types.a))} * kThreads;
  const int64_t breadth = std::min(shape.m, shape.n);
  const auto spans = [&](const GemmShape::Matrix& matrix, int64_t rows,
                         int64_t cols) {
    return std::min(matrix.column_major ? cols : rows, elements) *
               matrix.leading <=
           kMostSpan;
  };
  return SizeOf(shape.types.a) > 1 && !shape.bias &&
         shape.activation == Activation::kNone && shape.k <= 2 * kTinySide &&
         breadth <= 2 * kTinySide && breadth * shape.k <= elements &&
         spans(shape.a, shape.m, shape.k) && spans(shape.b, shape.k, shape.n) &&
         spans(shape.d, shape.m, shape.n);
}

}  // namespace

bool SuitsThinGemm(const GemmShape& shape) {
  if (!FitsThinGemm(shape)) return false;
  const DType type = shape.types.a;
  if (AreTiny(type, shape.m, shape.n, shape.k))
    return shape.batch < 4096 || AreVeryTiny(type, shape.m, shape.n, shape.k);
  // On a long matrix, cuBLASLt is quick if the short lines are aligned. Else it
  // takes as long for one of them as this kernel for 64 bytes.
  const int64_t bits =
      (shape.a.leading | shape.b.leading | shape.d.leading) * SizeOf(type);
  const int64_t line = std::max(shape.k, std::min(shape.m, shape.n));
  return !shape.deterministic && bits % 16 != 0 &&
         line * std::max<int64_t>(SizeOf(type), 4) <= 64;
}

cudaError_t LaunchThinGemm(const GemmShape& shape, const GemmArgs& args,
                           int multiprocessors, cudaStream_t stream) {
  const auto launch = [&](auto type) {
    return Launcher<decltype(type)>(shape, args, multiprocessors, stream).Run();
  };
  switch (shape.types.a) {
    case DType::kF16:
      return launch(__half());
    case DType::kBF16:
      return launch(__nv_bfloat16());
    case DType::kF32:
      return launch(0.0F);
    case DType::kF64:
      return launch(0.0);
    case DType::kC64:
      return launch(Pair<float>());
    default:
      return launch(Pair<double>());
  }
}

}  // namespace remul::server
