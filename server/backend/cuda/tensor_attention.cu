// Attention on tensor cores. A block takes one tile and head, and goes through
// the keys with a running maximum and sum. A warp has 16 queries.

#include <type_traits>

#include "server/backend/cuda/row_access.h"
#include "server/backend/cuda/row_kernels.h"
#include "server/backend/cuda/tensor_cores.h"

namespace remul::server {
namespace {

constexpr int kBlockThreads = QueryTile::kRows / 16 * kWarpLanes;
constexpr int kMostWidth = 128;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

constexpr int kKeys = 64;

// A warp's 16 queries, and their results so far.
template <typename T, int kWidth>
class Queries {
 public:
  // The spare columns put a matrix's rows in different banks.
  using Staged = T[kKeys][kWidth + 8];

  __device__ Queries(const Attention& attention, const QueryTile& tile)
      : attention_(attention),
        tile_(tile),
        first_(tile.first + Thread() / kWarpLanes * 16) {
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const uint32_t* pair = Own(attention.q, j % 2, i * 16 + j / 2 * 8);
        queries_[i][j] = pair != nullptr ? *pair : 0;
      }
    }
  }

  // How many of the keys from `from` on any of the queries sees.
  __device__ int Seen(int from) const {
    if (first_ >= tile_.length) return 0;
    return (attention_.causal ? min(first_ + 16, tile_.length) : tile_.length) -
           from;
  }

  __device__ void Weigh(const Staged& keys, int from) {
    float scores[kKeys / 8][4] = {};
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
      if (i * 8 >= Seen(from)) break;
#pragma unroll
      for (int j = 0; j < kWidth / 32; ++j) {
        uint32_t b[4];
        LoadMatrices<false>(&keys[i * 8 + Lane() % 8][j * 32 + Lane() / 8 * 8],
                            b);
        MultiplyAdd<T>(queries_[2 * j], b, scores[i]);
        MultiplyAdd<T>(queries_[2 * j + 1], b + 2, scores[i]);
      }
    }
    Soften<0>(scores, from);
    Soften<1>(scores, from);
  }

  __device__ void Add(const Staged& values, int from) {
#pragma unroll
    for (int i = 0; i < kKeys / 16; ++i) {
      if (i * 16 >= Seen(from)) break;
#pragma unroll
      for (int j = 0; j < kWidth / 16; ++j) {
        uint32_t b[4];
        LoadMatrices<true>(
            &values[i * 16 + Lane() % 16][j * 16 + Lane() / 16 * 8], b);
        MultiplyAdd<T>(weights_[i], b, sums_[2 * j]);
        MultiplyAdd<T>(weights_[i], b + 2, sums_[2 * j + 1]);
      }
    }
  }

  __device__ void Store() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float factor = 1 / JoinLanes(total_[half], 4, Plus());
#pragma unroll
      for (int i = 0; i < kWidth / 8; ++i) {
        if (uint32_t* pair = Own(attention_.out, half, i * 8)) {
          *pair = TwoHalves<T>(sums_[i][2 * half] * factor,
                               sums_[i][2 * half + 1] * factor);
        }
      }
    }
  }

 private:
  __device__ static int Lane() { return Thread() % kWarpLanes; }
  __device__ int OwnRow(int half) const {
    return first_ + half * 8 + Lane() / 4;
  }

  // The lane's two of the eight columns from `col` on. Null if there are none.
  __device__ uint32_t* Own(const RowOperand& operand, int half, int col) const {
    if (OwnRow(half) >= tile_.length || col >= attention_.head_width)
      return nullptr;
    return reinterpret_cast<uint32_t*>(At<T>(
        operand, tile_.begin + OwnRow(half),
        int64_t{blockIdx.y} * attention_.head_width + col + Lane() % 4 * 2));
  }

  // Turns the scores of one of the lane's two rows into weights.
  template <int kHalf>
  __device__ void Soften(float (&scores)[kKeys / 8][4], int from) {
    // For powers of two.
    const float scale =
        1.44269504F * rsqrtf(static_cast<float>(attention_.head_width));
    const int seen = (attention_.causal ? min(OwnRow(kHalf) + 1, tile_.length)
                                        : tile_.length) -
                     from - Lane() % 4 * 2;
    float next = most_[kHalf];
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        float& score = scores[i][2 * kHalf + j];
        score = i * 8 + j < seen ? score * scale : -INFINITY;
        next = fmaxf(next, score);
      }
    }
    next = JoinLanes(next, 4, Larger());
    const float shift = next == -INFINITY ? 0 : next;
    const float decay = exp2f(most_[kHalf] - shift);
    most_[kHalf] = next;
    total_[kHalf] *= decay;
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
      const float low = exp2f(scores[i][2 * kHalf] - shift);
      const float high = exp2f(scores[i][2 * kHalf + 1] - shift);
      total_[kHalf] += low + high;
      weights_[i / 2][i % 2 * 2 + kHalf] = TwoHalves<T>(low, high);
    }
#pragma unroll
    for (int i = 0; i < kWidth / 8; ++i) {
      sums_[i][2 * kHalf] *= decay;
      sums_[i][2 * kHalf + 1] *= decay;
    }
  }

  const Attention& attention_;
  const QueryTile& tile_;
  const int first_;
  uint32_t queries_[kWidth / 16][4];
  uint32_t weights_[kKeys / 16][4];
  float sums_[kWidth / 8][4] = {};
  float most_[2] = {-INFINITY, -INFINITY};
  float total_[2] = {};
};

template <typename T, int kWidth>
__device__ void AttendTile(const Attention& attention) {
  using Staged = typename Queries<T, kWidth>::Staged;
  __shared__ uint4 memory[2][sizeof(Staged) / sizeof(uint4)];
  auto& keys = *reinterpret_cast<Staged*>(memory[0]);
  auto& values = *reinterpret_cast<Staged*>(memory[1]);
  const QueryTile tile = attention.tiles[blockIdx.x];
  if (tile.length == 0) return;
  const int count = attention.causal
                        ? min(tile.first + QueryTile::kRows, tile.length)
                        : tile.length;
  // Rows past the sequence's end are zero: they are another caller's, whose NaN
  // would survive a weight of 0.
  const auto stage = [&](const RowOperand& operand, int from, Staged& to) {
    const T* head =
        At<T>(operand, tile.begin, int64_t{blockIdx.y} * attention.head_width);
    const int col = Thread() % (kWidth / 8) * 8;
#pragma unroll
    for (int i = 0; i < kKeys; i += kBlockThreads / (kWidth / 8)) {
      const int row = i + Thread() / (kWidth / 8);
      const bool wanted = from + row < count && col < attention.head_width;
      StartCopy(&to[row][col],
                wanted ? head + (from + row) * operand.pitch + col : head,
                wanted);
    }
    EndCopyGroup();
  };
  stage(attention.k, 0, keys);
  stage(attention.v, 0, values);
  Queries<T, kWidth> queries(attention, tile);
  for (int from = 0;; from += kKeys) {
    const bool last = from + kKeys >= count;
    AwaitCopies<1>();
    if (queries.Seen(from) > 0) queries.Weigh(keys, from);
    AwaitCopies<0>();
    if (!last) stage(attention.k, from + kKeys, keys);
    queries.Add(values, from);
    if (last) break;
    __syncthreads();
    stage(attention.v, from + kKeys, values);
  }
  queries.Store();
}

#else

template <typename T, int kWidth>
__device__ void AttendTile(const Attention& /*attention*/) {}

#endif

// kWidth is no less than a head's columns.
template <typename T, int kWidth>
__global__ void __launch_bounds__(kBlockThreads)
    Attend(const __grid_constant__ Attention attention) {
  AttendTile<T, kWidth>(attention);
}

template <typename T>
auto KernelFor(int width) {
  return width <= 32   ? Attend<T, 32>
         : width <= 64 ? Attend<T, 64>
                       : Attend<T, kMostWidth>;
}

auto KernelFor(const Attention& attention) {
  return attention.q.dtype == DType::kF16
             ? KernelFor<__half>(attention.head_width)
             : KernelFor<__nv_bfloat16>(attention.head_width);
}

}  // namespace

bool SuitsTensorCores(const Attention& attention) {
  uint64_t bits = attention.head_width * sizeof(__half);
  for (const RowOperand& operand :
       {attention.q, attention.k, attention.v, attention.out}) {
    bits |= reinterpret_cast<uintptr_t>(operand.data) |
            operand.pitch * sizeof(__half);
  }
  return attention.q.dtype != DType::kF32 && bits % 16 == 0 &&
         attention.head_width <= kMostWidth &&
         HasTensorCode(KernelFor(attention));
}

cudaError_t LaunchTensorAttend(const Attention& attention,
                               cudaStream_t stream) {
  return Launch(KernelFor(attention), attention,
                dim3(attention.tile_count, attention.heads),
                dim3(kBlockThreads), stream);
}

}  // namespace remul::server
