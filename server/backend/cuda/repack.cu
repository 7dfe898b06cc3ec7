// The grid's y picks a part of the copy, and its x shares out that part.

#include <algorithm>

#include "server/backend/cuda/kernels.h"
#include "server/backend/cuda/pack.h"

namespace remul::server {
namespace {

using Axis = StridedCopy::Axis;

// Enough blocks for `wanted` in each part, or so many that they had better
// loop.
dim3 GridFor(const StridedCopy& copy, int64_t wanted, int64_t most) {
  const auto parts = static_cast<int64_t>(copy.parts.size());
  return dim3(std::min(wanted, DivideUp(most, parts)), parts);
}

template <int kParts>
struct RepackArgs {
  int64_t units;
  // How many bytes a row's last unit has, if not all.
  int tail;
  Axis outer;
  Axis middle;
  Axis inner;
  StridedCopy::Part parts[kParts];
};

template <typename Unit, int kParts>
__global__ void Repack(const RepackArgs<kParts> args) {
  const StridedCopy::Part part = args.parts[blockIdx.y];
  const int64_t items =
      part.count * args.middle.size * args.inner.size * args.units;
  for (int64_t item = int64_t{blockIdx.x} * kThreads + threadIdx.x;
       item < items; item += int64_t{gridDim.x} * kThreads) {
    int64_t i = item;
    const int64_t unit = Peel(i, args.units);
    const int64_t l = Peel(i, args.inner.size);
    const int64_t j = Peel(i, args.middle.size);
    const int64_t at = unit * int64_t{sizeof(Unit)};
    const int64_t from =
        at + i * args.outer.from + j * args.middle.from + l * args.inner.from;
    auto* const to = part.to + at + i * args.outer.to + j * args.middle.to +
                     l * args.inner.to;
    if (sizeof(Unit) == 16 && args.tail > 0 && unit == args.units - 1) {
      using Bytes = Pack<std::byte, 16>;
      const uint32_t mask = FirstLanes(args.tail, 16);
      (part.from == nullptr ? Bytes{}
                            : Bytes::Gather(part.from + from, 1, mask))
          .Scatter(to, 1, mask);
    } else {
      *reinterpret_cast<Unit*>(to) =
          part.from == nullptr
              ? Unit{}
              : *reinterpret_cast<const Unit*>(part.from + from);
    }
  }
}

// A transpose goes through shared memory in square tiles, whose rows on both
// sides are one word for each thread of a warp. A word is a unit, or four bytes
// of them.
constexpr int kWarp = 32;
constexpr int kWarps = kThreads / kWarp;
template <typename Unit>
constexpr int kUnitsInWord = sizeof(Unit) < 4 ? 4 / sizeof(Unit) : 1;

template <int kParts>
struct TransposeArgs {
  // The source is contiguous along x, and the destination along y. One of the
  // sizes is 0, and stands for a part's count.
  Axis x;
  Axis y;
  Axis z;
  // Whether all rows of that side start on a word.
  bool from_aligned;
  bool to_aligned;
  StridedCopy::Part parts[kParts];
};

template <typename Unit>
struct Tile {
  static constexpr int kUnits = kUnitsInWord<Unit>;
  static constexpr int kSide = kWarp * kUnits;
  using Word = Pack<Unit, kUnits>;

  // Takes `rows` rows of `cols` units.
  __device__ void Fill(const std::byte* from, int64_t pitch, int rows, int cols,
                       bool aligned) {
    const int lane = Thread() % kWarp;
    const uint32_t mask = FirstLanes(cols - lane * kUnits, kUnits);
    const auto word_at = [&](int row) {
      return reinterpret_cast<const Word*>(from + row * pitch) + lane;
    };
    const bool whole = aligned && (lane + 1) * kUnits <= cols;
    if (aligned && rows == kSide && cols == kSide) {
      Turn([&](int row) { return *word_at(row); });
    } else {
      Turn([&](int row) {
        if (row >= rows) return Word{};
        if (whole) return *word_at(row);
        return Word::Gather(reinterpret_cast<const Unit*>(from + row * pitch) +
                                int64_t{lane} * kUnits,
                            1, mask);
      });
    }
  }

  // A thread loads squares of one word's width, and turns them in registers.
  template <typename Load>
  __device__ void Turn(Load load) {
    const int lane = Thread() % kWarp;
    const int warp = Thread() / kWarp;
    Word squares[kWarp / kWarps][kUnits];
#pragma unroll
    for (int i = 0; i < kWarp / kWarps; ++i) {
#pragma unroll
      for (int j = 0; j < kUnits; ++j)
        squares[i][j] = load((i * kWarps + warp) * kUnits + j);
    }
#pragma unroll
    for (int i = 0; i < kWarp / kWarps; ++i) {
#pragma unroll
      for (int j = 0; j < kUnits; ++j) {
        Word turned{};
#pragma unroll
        for (int l = 0; l < kUnits; ++l) turned.Put(l, squares[i][l].Get(j));
        words[j][lane][i * kWarps + warp] = turned;
      }
    }
  }

  // Writes the transpose, which has `rows` rows of `cols` units.
  __device__ void Drain(std::byte* to, int64_t pitch, int rows, int cols,
                        bool aligned) const {
    const int lane = Thread() % kWarp;
    const int warp = Thread() / kWarp;
    const int whole_words = aligned ? cols / kUnits : 0;
#pragma unroll 4
    for (int row = warp; row < rows; row += kWarps) {
      const Word* line = words[row % kUnits][row / kUnits];
      std::byte* at = to + row * pitch;
      if (lane < whole_words) reinterpret_cast<Word*>(at)[lane] = line[lane];
      if constexpr (kUnits > 1) {
#pragma unroll 1
        for (int col = whole_words * kUnits + lane; col < cols; col += kWarp) {
          reinterpret_cast<Unit*>(at)[col] =
              reinterpret_cast<const Unit*>(line)[col];
        }
      }
    }
  }

  // Row r of the transpose is [r % kUnits][r / kUnits]. The spare word puts a
  // column in different banks.
  Word words[kUnits][kWarp][kWarp + 1];
};

template <typename Unit, int kParts>
__global__ void __launch_bounds__(kThreads, 4)
    Transpose(const TransposeArgs<kParts> args) {
  constexpr int kSide = Tile<Unit>::kSide;
  __shared__ Tile<Unit> tile;
  const StridedCopy::Part part = args.parts[blockIdx.y];
  const int64_t width = args.x.size == 0 ? part.count : args.x.size;
  const int64_t height = args.y.size == 0 ? part.count : args.y.size;
  const int64_t depth = args.z.size == 0 ? part.count : args.z.size;
  const int64_t across = DivideUp(width, kSide);
  const int64_t down = DivideUp(height, kSide);
  for (int64_t item = blockIdx.x; item < across * down * depth;
       item += gridDim.x) {
    int64_t z = item;
    const int64_t x = Peel(z, across) * kSide;
    const int64_t y = Peel(z, down) * kSide;
    const int cols = width - x < kSide ? static_cast<int>(width - x) : kSide;
    const int rows = height - y < kSide ? static_cast<int>(height - y) : kSide;
    tile.Fill(part.from + x * args.x.from + y * args.y.from + z * args.z.from,
              args.y.from, rows, cols, args.from_aligned);
    __syncthreads();
    tile.Drain(part.to + x * args.x.to + y * args.y.to + z * args.z.to,
               args.x.to, /*rows=*/cols, /*cols=*/rows, args.to_aligned);
    __syncthreads();
  }
}

// The axis along which one side is contiguous, if it is long enough for tiles
// to pay, or else -1.
int TiledAxis(const StridedCopy& copy, int64_t Axis::*side) {
  constexpr int64_t kLeastSize = 8;
  for (int i = 0; i < 3; ++i) {
    if (copy.axes[i].*side == copy.width && copy.axes[i].size >= kLeastSize)
      return i;
  }
  return -1;
}

template <typename Unit, int kParts>
cudaError_t LaunchTranspose(const StridedCopy& copy, int x, int y,
                            cudaStream_t stream) {
  const int z = 3 - x - y;
  std::array<Axis, 3> axes = copy.axes;
  const int64_t tiles = DivideUp(axes[x].size, Tile<Unit>::kSide) *
                        DivideUp(axes[y].size, Tile<Unit>::kSide) *
                        axes[z].size;
  axes[0].size = 0;
  uint64_t from_bits = axes[y].from | axes[z].from;
  uint64_t to_bits = axes[x].to | axes[z].to;
  for (const StridedCopy::Part& part : copy.parts) {
    from_bits |= reinterpret_cast<uintptr_t>(part.from);
    to_bits |= reinterpret_cast<uintptr_t>(part.to);
  }
  constexpr size_t kWordBytes = sizeof(typename Tile<Unit>::Word);
  TransposeArgs<kParts> args{axes[x],
                             axes[y],
                             axes[z],
                             from_bits % kWordBytes == 0,
                             to_bits % kWordBytes == 0,
                             {}};
  std::copy(copy.parts.begin(), copy.parts.end(), args.parts);
  return Launch(Transpose<Unit, kParts>, args, GridFor(copy, tiles, 1 << 16),
                dim3(kThreads), stream);
}

template <typename Unit, int kParts>
cudaError_t LaunchRepackBy(const StridedCopy& copy, cudaStream_t stream) {
  const int64_t units = DivideUp(copy.width, sizeof(Unit));
  const auto tail = static_cast<int>(copy.width % int64_t{sizeof(Unit)});
  const int x = TiledAxis(copy, &Axis::from);
  const int y = TiledAxis(copy, &Axis::to);
  if (units == 1 && x >= 0 && y >= 0 && x != y &&
      std::none_of(copy.parts.begin(), copy.parts.end(),
                   [](const auto& part) { return part.from == nullptr; })) {
    return LaunchTranspose<Unit, kParts>(copy, x, y, stream);
  }
  const auto& [outer, middle, inner] = copy.axes;
  RepackArgs<kParts> args{units, tail, outer, middle, inner, {}};
  std::copy(copy.parts.begin(), copy.parts.end(), args.parts);
  const int64_t items = units * outer.size * middle.size * inner.size;
  return Launch(Repack<Unit, kParts>, args,
                GridFor(copy, DivideUp(items, kThreads), 4096), dim3(kThreads),
                stream);
}

// Moves the widest units that every address is a multiple of.
template <int kParts>
cudaError_t LaunchRepackOf(const StridedCopy& copy, cudaStream_t stream) {
  uint64_t bits = 0;
  for (const Axis& axis : copy.axes) bits |= axis.from | axis.to;
  for (const StridedCopy::Part& part : copy.parts) {
    bits |= reinterpret_cast<uintptr_t>(part.from) |
            reinterpret_cast<uintptr_t>(part.to);
  }
  // Many long rows that are aligned may end anywhere.
  const auto& [outer, middle, inner] = copy.axes;
  if (bits % 16 != 0 || copy.width < 128 ||
      outer.size * middle.size * inner.size < 1024)
    bits |= copy.width;
  if (bits % 16 == 0) return LaunchRepackBy<uint4, kParts>(copy, stream);
  if (bits % 8 == 0) return LaunchRepackBy<uint64_t, kParts>(copy, stream);
  if (bits % 4 == 0) return LaunchRepackBy<uint32_t, kParts>(copy, stream);
  if (bits % 2 == 0) return LaunchRepackBy<uint16_t, kParts>(copy, stream);
  return LaunchRepackBy<uint8_t, kParts>(copy, stream);
}

}  // namespace

cudaError_t LaunchRepack(const StridedCopy& copy, cudaStream_t stream) {
  // A launch takes longer the more arguments it has.
  constexpr int kFew = 16;
  return copy.parts.size() <= kFew
             ? LaunchRepackOf<kFew>(copy, stream)
             : LaunchRepackOf<StridedCopy::kMaxParts>(copy, stream);
}

}  // namespace remul::server
