// The kernels on either side of an emulated product's products of f16.

#include <cuda_fp16.h>

#include "server/backend/cuda/kernels.h"
#include "server/backend/cuda/pack.h"
#include "server/backend/cuda/row_access.h"
#include "server/backend/emulation.h"

namespace remul::server {
namespace {

// Rows of a or columns of b.
struct Lines : Elements<const float> {
  explicit Lines(const MatrixBatch& lines)
      : Elements(lines), count(lines.size[kRows]), depth(lines.size[kCols]) {}

  int64_t count;
  int64_t depth;
};

// A split goes through shared memory in square tiles, since its halves run
// along k whatever its numbers do. A thread then has a few adjacent numbers of
// two lines.
constexpr int kSplitSide = Splitting::kDepthMultiple;
constexpr int kAdjacent = 8;
constexpr int kLineThreads = kSplitSide / kAdjacent;
constexpr int kLinesAtOnce = kThreads / kLineThreads;

struct SplitArgs {
  Lines lines;
  LineRanges ranges;
  __half* high;
  __half* low;
  int64_t pitch;
  int64_t batch_stride;
};

// Calls `use` with each of the thread's lines: its matrix and index, which may
// be past the end, the first k that the thread has, and those numbers.
template <typename Use>
__device__ void ForOwnNumbers(const Lines& lines, Use use) {
  __shared__ float tile[kSplitSide][kSplitSide + 1];
  const bool along_k = lines.col <= lines.row;
  const int64_t across = DivideUp(lines.depth, kSplitSide);
  const int64_t down = DivideUp(lines.count, kSplitSide);
  int64_t matrix = blockIdx.x;
  const int64_t inner = Peel(matrix, along_k ? across : down) * kSplitSide;
  const int64_t outer = Peel(matrix, along_k ? down : across) * kSplitSide;
  const int64_t first_line = along_k ? outer : inner;
  const int64_t first_k = along_k ? inner : outer;

  constexpr int kStep = kThreads / kSplitSide;
  const int x = Thread() % kSplitSide;
  const int y = Thread() / kSplitSide;
  const float* from = lines.At(matrix, first_line + (along_k ? y : x),
                               first_k + (along_k ? x : y));
  const int64_t stride = kStep * (along_k ? lines.row : lines.col);
  const int64_t left = inner + x >= (along_k ? lines.depth : lines.count)
                           ? 0
                           : (along_k ? lines.count : lines.depth) - outer - y;
  float loaded[kSplitSide / kStep];
#pragma unroll
  for (int i = 0; i < kSplitSide / kStep; ++i)
    loaded[i] = int64_t{i} * kStep < left ? from[i * stride] : 0;
#pragma unroll
  for (int i = 0; i < kSplitSide / kStep; ++i)
    (along_k ? tile[y + i * kStep][x] : tile[x][y + i * kStep]) = loaded[i];
  __syncthreads();

  const int k = Thread() % kLineThreads * kAdjacent;
#pragma unroll
  for (int i = 0; i < kSplitSide; i += kLinesAtOnce) {
    const int line = i + Thread() / kLineThreads;
    use(matrix, first_line + line, first_k + k, &tile[line][k]);
  }
}

__global__ void __launch_bounds__(kThreads) Measure(const SplitArgs args) {
  ForOwnNumbers(args.lines, [&](int64_t matrix, int64_t line, int64_t /*k*/,
                                const float* numbers) {
    LineRange range{};
#pragma unroll
    for (int i = 0; i < kAdjacent; ++i) range.Include(numbers[i]);
#pragma unroll
    for (int distance = kLineThreads / 2; distance > 0; distance /= 2) {
      range.Include(
          LineRange{__shfl_xor_sync(kAllLanes, range.largest, distance),
                    __shfl_xor_sync(kAllLanes, range.minus_least, distance)});
    }
    if (line >= args.lines.count || Thread() % kLineThreads != 0) return;
    LineRange& all = args.ranges.Of(matrix, line);
    atomicMax(&all.largest, range.largest);
    atomicMax(&all.minus_least, range.minus_least);
  });
}

__global__ void __launch_bounds__(kThreads) Halve(const SplitArgs args) {
  ForOwnNumbers(args.lines, [&](int64_t matrix, int64_t line, int64_t k,
                                const float* numbers) {
    if (line >= args.lines.count) return;
    const int exponent = args.ranges.Of(matrix, line).exponent();
    using Halves = Pack<__half, kAdjacent>;
    Halves high{};
    Halves low{};
#pragma unroll
    for (int i = 0; i < kAdjacent; ++i) {
      const HalfPair<__half> pair(numbers[i], exponent);
      high.Put(i, pair.high);
      low.Put(i, pair.low);
    }
    const int64_t at = matrix * args.batch_stride + line * args.pitch + k;
    *reinterpret_cast<Halves*>(args.high + at) = high;
    *reinterpret_cast<Halves*>(args.low + at) = low;
  });
}

struct UnscaleArgs {
  Lines a;
  Lines b;
  LineRanges a_ranges;
  LineRanges b_ranges;
  Elements<const float> sums;
  Elements<float> d;
  float alpha;
  float beta;
  const float* bias;
  bool relu;
};

// A block's square of d. A thread has 8 x 8 of it, in four squares of 4 x 4,
// and a set of those is a mask with the bit 8 * i + j.
class ResultTile {
 public:
  static constexpr int kSide = 128;

  __device__ explicit ResultTile(const UnscaleArgs& args)
      : args_(args),
        matrix_(blockIdx.x),
        col_(Peel(matrix_, DivideUp(args.b.count, kSide)) * kSide),
        row_(Peel(matrix_, DivideUp(args.a.count, kSide)) * kSide) {}

  // Writes the elements whose sums will do, and gives the others.
  __device__ uint64_t Unscale() const {
    __shared__ int exponents[2][kSide];
    __shared__ LineRange::Kind kinds[2][kSide];
    const int side = Thread() / kSide;
    const int index = Thread() % kSide;
    LineRange range{};
    if (side == 0 && row_ + index < args_.a.count)
      range = args_.a_ranges.Of(matrix_, row_ + index);
    if (side == 1 && col_ + index < args_.b.count)
      range = args_.b_ranges.Of(matrix_, col_ + index);
    exponents[side][index] = range.exponent();
    kinds[side][index] = range.kind();

    Quad sums[kOwn][2];
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = OwnRow(i);
        const int col = OwnCol(4 * half);
        sums[i][half] = Inside(row, col) == 0
                            ? Quad{}
                            : *reinterpret_cast<const Quad*>(args_.sums.At(
                                  matrix_, row_ + row, col_ + col));
      }
    }
    __syncthreads();

    uint64_t left = 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = OwnRow(i);
        const int col = OwnCol(4 * half);
        Quad& quad = sums[i][half];
        uint32_t needy = 0;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          if (NeedsF32(kinds[0][row], kinds[1][col + j], quad.Get(j)))
            needy |= 1U << j;
          quad.Put(j, ldexpf(quad.Get(j),
                             exponents[0][row] + exponents[1][col + j]));
        }
        const uint32_t inside = Inside(row, col);
        Write(row, col, quad, inside & ~needy);
        left |= uint64_t{inside & needy} << (kOwn * i + 4 * half);
      }
    }
    return left;
  }

  // Computes those elements in f32. The whole block must call it.
  __device__ void SumAnew(uint64_t wanted) const {
    // More are quicker as a part of the whole square.
    constexpr int kMostSingly = 64;
    __shared__ int count;
    __shared__ int places[kMostSingly];
    if (Thread() == 0) count = 0;
    if (__syncthreads_or(wanted != 0 ? 1 : 0) == 0) return;
    int at = wanted == 0 ? 0 : atomicAdd(&count, __popcll(wanted));
    for (uint64_t rest = wanted; rest != 0 && at < kMostSingly;
         rest &= rest - 1) {
      const int bit = __ffsll(static_cast<int64_t>(rest)) - 1;
      places[at++] = OwnRow(bit / kOwn) * kSide + OwnCol(bit % kOwn);
    }
    __syncthreads();
    if (count > kMostSingly) return SumSquare(wanted);
    for (int i = 0; i < count; ++i)
      SumOne(places[i] / kSide, places[i] % kSide);
  }

 private:
  using Quad = Pack<float, 4>;
  static constexpr int kOwn = 8;
  static constexpr int kAcross = kSide / kOwn;
  // How much of k the block has in shared memory.
  static constexpr int kDepth = 8;
  using Slab = float[kDepth][kSide + 4];

  // A thread's share of one operand's way into shared memory.
  class Loader {
   public:
    __device__ Loader(const Lines& lines, int64_t matrix, int64_t first)
        : lines_(lines),
          along_k_(lines.col <= lines.row),
          line_(along_k_ ? Thread() / 2 : Thread() % kSide),
          k_(4 * (along_k_ ? Thread() % 2 : Thread() / kSide)),
          from_(first + line_ < lines.count ? lines.At(matrix, first + line_, 0)
                                            : nullptr) {}

    __device__ Quad Load(int64_t k) const {
      if (from_ == nullptr) return {};
      return Quad::Gather(from_ + (k + k_) * lines_.col, lines_.col,
                          FirstLanes(lines_.depth - k - k_, 4));
    }
    __device__ void Store(const Quad& quad, Slab& slab) const {
#pragma unroll
      for (int i = 0; i < 4; ++i) slab[k_ + i][line_] = quad.Get(i);
    }

   private:
    const Lines& lines_;
    const bool along_k_;
    const int line_;
    const int k_;
    const float* const from_;
  };

  __device__ static int Own(int thread, int i) {
    return i / 4 * (kSide / 2) + thread * 4 + i % 4;
  }
  __device__ static int OwnRow(int i) { return Own(Thread() / kAcross, i); }
  __device__ static int OwnCol(int j) { return Own(Thread() % kAcross, j); }

  // Which of the four elements from there on exist.
  __device__ uint32_t Inside(int row, int col) const {
    if (row_ + row >= args_.a.count) return 0;
    return FirstLanes(args_.b.count - col_ - col, 4);
  }

  // Finishes those of four adjacent products that are in `mask`.
  __device__ void Write(int row, int col, Quad quad, uint32_t mask) const {
    float* const to = args_.d.At(matrix_, row_ + row, col_ + col);
    const bool whole =
        mask == 0xf && reinterpret_cast<uintptr_t>(to) % sizeof(Quad) == 0;
    const Quad old = args_.beta == 0 ? Quad{}
                     : whole         ? *reinterpret_cast<const Quad*>(to)
                                     : Quad::Gather(to, 1, mask);
    const Quad bias = args_.bias == nullptr
                          ? Quad{}
                          : Quad::Gather(args_.bias + col_ + col, 1, mask);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float value =
          args_.alpha * quad.Get(j) + args_.beta * old.Get(j) + bias.Get(j);
      quad.Put(j, args_.relu ? Relu(value) : value);
    }
    if (whole) {
      *reinterpret_cast<Quad*>(to) = quad;
    } else {
      quad.Scatter(to, 1, mask);
    }
  }

  __device__ void SumOne(int row, int col) const {
    __shared__ float parts[kThreads / kWarpLanes];
    float sum = 0;
#pragma unroll 4
    for (int64_t k = Thread(); k < args_.a.depth; k += kThreads) {
      sum = fmaf(*args_.a.At(matrix_, row_ + row, k),
                 *args_.b.At(matrix_, col_ + col, k), sum);
    }
    sum = JoinLanes(sum, kWarpLanes, Plus());
    if (Thread() % kWarpLanes == 0) parts[Thread() / kWarpLanes] = sum;
    __syncthreads();
    if (Thread() == 0) {
      for (int i = 1; i < kThreads / kWarpLanes; ++i) sum += parts[i];
      Write(row, col, {{sum}}, 1);
    }
    __syncthreads();
  }

  __device__ void SumSquare(uint64_t wanted) const {
    // By turn, and then by operand.
    alignas(16) __shared__ Slab slabs[2][2];
    const Loader a(args_.a, matrix_, row_);
    const Loader b(args_.b, matrix_, col_);
    Quad next_a = a.Load(0);
    Quad next_b = b.Load(0);
    Quad sums[kOwn][2] = {};
    int turn = 0;
    for (int64_t k = 0; k < args_.a.depth; k += kDepth, turn ^= 1) {
      a.Store(next_a, slabs[turn][0]);
      b.Store(next_b, slabs[turn][1]);
      __syncthreads();
      next_a = a.Load(k + kDepth);
      next_b = b.Load(k + kDepth);
#pragma unroll
      for (int l = 0; l < kDepth; ++l) {
        const auto quad = [&](int operand, int at) {
          return *reinterpret_cast<const Quad*>(&slabs[turn][operand][l][at]);
        };
        const Quad x[] = {quad(0, OwnRow(0)), quad(0, OwnRow(4))};
        const Quad y[] = {quad(1, OwnCol(0)), quad(1, OwnCol(4))};
#pragma unroll
        for (int i = 0; i < kOwn; ++i) {
#pragma unroll
          for (int j = 0; j < kOwn; ++j) {
            float& sum = sums[i][j / 4].words[j % 4];
            sum = fmaf(x[i / 4].Get(i % 4), y[j / 4].Get(j % 4), sum);
          }
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Write(OwnRow(i), OwnCol(4 * half), sums[i][half],
              wanted >> (kOwn * i + 4 * half) & 0xf);
      }
    }
  }

  const UnscaleArgs& args_;
  int64_t matrix_;
  const int64_t col_;
  const int64_t row_;
};

__global__ void __launch_bounds__(kThreads, 2)
    Unscale(const __grid_constant__ UnscaleArgs args) {
  const ResultTile tile(args);
  tile.SumAnew(tile.Unscale());
}

}  // namespace

cudaError_t LaunchSplit(const Splitting& splitting, cudaStream_t stream) {
  const auto [batch, lines, depth] = splitting.lines.size;
  const SplitArgs args{Lines(splitting.lines),
                       splitting.ranges,
                       reinterpret_cast<__half*>(splitting.high),
                       reinterpret_cast<__half*>(splitting.low),
                       splitting.pitch,
                       splitting.batch_stride};
  const dim3 grid(batch * DivideUp(lines, kSplitSide) *
                  DivideUp(depth, kSplitSide));
  cudaError_t error = cudaMemsetAsync(
      splitting.ranges.data, 0, batch * lines * sizeof(LineRange), stream);
  if (error == cudaSuccess)
    error = Launch(Measure, args, grid, dim3(kThreads), stream);
  if (error == cudaSuccess)
    error = Launch(Halve, args, grid, dim3(kThreads), stream);
  return error;
}

cudaError_t LaunchUnscale(const Unscaling& unscaling, cudaStream_t stream) {
  const auto [batch, rows, cols] = unscaling.d.size;
  const UnscaleArgs args{Lines(unscaling.a_lines),
                         Lines(unscaling.b_lines),
                         unscaling.a_ranges,
                         unscaling.b_ranges,
                         Elements<const float>(unscaling.sums),
                         Elements<float>(unscaling.d),
                         unscaling.alpha,
                         unscaling.beta,
                         unscaling.bias,
                         unscaling.activation == Activation::kRelu};
  const dim3 grid(batch * DivideUp(rows, ResultTile::kSide) *
                  DivideUp(cols, ResultTile::kSide));
  return Launch(Unscale, args, grid, dim3(kThreads), stream);
}

}  // namespace remul::server
