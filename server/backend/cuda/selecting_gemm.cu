// A warp keeps 32 rows of a in its registers, and b passes through shared
// memory a slab of columns at a time. The scores are never stored.

#include "server/backend/cuda/candidates.h"
#include "server/backend/cuda/selecting_gemm.h"
#include "server/backend/cuda/tensor_cores.h"

namespace remul::server {
namespace {

// A block has a row for each of its threads.
constexpr int kBlockRows = kThreads;

struct SelectingArgs {
  const std::byte* a;
  const std::byte* b;
  const std::byte* bias;
  std::byte* best;
  int64_t a_leading;
  int64_t b_leading;
  int m;
  int n;
  int k;
  float alpha;
  bool b_along_k;
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

constexpr int kSlabCols = 32;
// Sizes along k are rounded up to this.
constexpr int kStepDepth = 32;

// Contiguous where b is. The spare elements put rows in different banks.
template <typename T, int kDepth>
struct alignas(16) Slab {
  // Starts to bring the columns from `first` on. What b lacks is zero.
  __device__ void Fill(const SelectingArgs& args, int first) {
    const auto* const b = reinterpret_cast<const T*>(args.b);
#pragma unroll
    for (int i = 0; i < kSlabCols * kDepth / 8; i += kThreads) {
      const int chunk = i + Thread();
      const int k =
          args.b_along_k ? chunk % (kDepth / 8) * 8 : chunk / (kSlabCols / 8);
      const int col =
          args.b_along_k ? chunk / (kDepth / 8) : chunk % (kSlabCols / 8) * 8;
      if (k / kStepDepth * kStepDepth >= args.k) continue;
      const bool inside = k < args.k && first + col < args.n;
      const int64_t at = args.b_along_k ? (first + col) * args.b_leading + k
                                        : k * args.b_leading + first + col;
      StartCopy(At(args.b_along_k, k, col), inside ? b + at : b, inside);
    }
    EndCopyGroup();
  }

  // Eight columns, by a step of k.
  template <bool kAlongK>
  __device__ void Load(int k, int col, uint32_t (&to)[4]) {
    const int lane = Thread() % kWarpLanes;
    if constexpr (kAlongK) {
      LoadMatrices<false>(At(true, k + lane / 8 * 8, col + lane % 8), to);
    } else {
      LoadMatrices<true>(At(false, k + lane, col), to);
    }
  }

  __device__ T* At(bool along_k, int k, int col) {
    return reinterpret_cast<T*>(bits) +
           (along_k ? col * (kDepth + 8) + k : k * (kSlabCols + 8) + col);
  }

  uint16_t bits[kDepth * (kSlabCols + 8)];
};

// A lane's part of its warp's rows: g, g + 8, g + 16 and g + 24.
template <typename T, typename Result, int kDepth>
class Rows {
 public:
  __device__ explicit Rows(const SelectingArgs& args)
      : args_(args),
        first_(static_cast<int>(blockIdx.x) * kBlockRows +
               Thread() / kWarpLanes * kWarpLanes + Thread() % kWarpLanes / 4) {
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const int row = first_ + 8 * r;
      const T* const from = reinterpret_cast<const T*>(args.a) +
                            row * args.a_leading + Thread() % 4 * 2;
#pragma unroll
      for (int i = 0; i < kDepth / 8; ++i) {
        a_[r / 2][i / 2][i % 2 * 2 + r % 2] =
            row < args.m && 8 * i < args.k
                ? *reinterpret_cast<const uint32_t*>(from + 8 * i)
                : 0;
      }
      // If no score beats this, the first is as good as any.
      best_[r] = -INFINITY;
      positions_[r] = 0;
    }
  }

  __device__ void Score(Slab<T, kDepth>& slab, int first) {
    Sums sums = {};
    args_.b_along_k ? Multiply<true>(slab, sums) : Multiply<false>(slab, sums);
#pragma unroll
    for (int i = 0; i < kSlabCols / 8; ++i) {
      const int col = first + 8 * i + Thread() % 4 * 2;
      const float biases[] = {Bias(col), Bias(col + 1)};
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const float* const own = &sums[i][r / 2][r % 2 * 2];
        float scores[] = {fmaf(args_.alpha, own[0], biases[0]),
                          fmaf(args_.alpha, own[1], biases[1])};
        if constexpr (sizeof(Result) == 2) {
          const uint32_t rounded = TwoHalves<T>(scores[0], scores[1]);
          scores[0] = Widen(FromBits<T>(rounded));
          scores[1] = Widen(FromBits<T>(rounded >> 16));
        }
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          const bool takes = Displaces(scores[j], best_[r], col + j < args_.n);
          best_[r] = takes ? scores[j] : best_[r];
          positions_[r] = takes ? col + j : positions_[r];
        }
      }
    }
  }

  __device__ void Store() {
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      JoinBest(best_[r], positions_[r], 4);
      if (const int row = first_ + 8 * r; row < args_.m && Thread() % 4 == 0) {
        reinterpret_cast<ShortlistEntry<Result>*>(args_.best)[row] = {
            ToBits(static_cast<Result>(best_[r])), positions_[r]};
      }
    }
  }

 private:
  using Sums = float[kSlabCols / 8][2][4];

  template <bool kAlongK>
  __device__ void Multiply(Slab<T, kDepth>& slab, Sums& sums) const {
#pragma unroll
    for (int step = 0; step < kDepth / kStepDepth; ++step) {
      if (step > 0 && step * kStepDepth >= args_.k) break;
#pragma unroll
      for (int i = 0; i < kSlabCols / 8; ++i) {
        uint32_t b[4];
        slab.template Load<kAlongK>(step * kStepDepth, 8 * i, b);
#pragma unroll
        for (int j = 0; j < 4; ++j)
          MultiplyAdd<T>(a_[j % 2][2 * step + j / 2], b + j / 2 * 2,
                         sums[i][j % 2]);
      }
    }
  }

  // Adding -0 changes no number.
  __device__ float Bias(int col) const {
    if (args_.bias == nullptr || col >= args_.n) return -0.0F;
    return Widen(reinterpret_cast<const Result*>(args_.bias)[col]);
  }

  const SelectingArgs& args_;
  const int first_;
  uint32_t a_[2][kDepth / 16][4];
  float best_[4];
  int positions_[4];
};

#endif

template <typename T, typename Result, int kDepth>
__global__ void __launch_bounds__(kThreads, kDepth <= 128 ? 2 : 1)
    SelectingGemm([[maybe_unused]] const __grid_constant__ SelectingArgs args) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  __shared__ Slab<T, kDepth> slabs[2];
  slabs[0].Fill(args, 0);
  Rows<T, Result, kDepth> rows(args);
  for (int first = 0, turn = 0; first < args.n; first += kSlabCols, turn ^= 1) {
    AwaitCopies<0>();
    if (first + kSlabCols < args.n)
      slabs[turn ^ 1].Fill(args, first + kSlabCols);
    rows.Score(slabs[turn], first);
  }
  rows.Store();
#endif
}

template <typename T, typename Result>
auto KernelFor(int64_t k) {
  return k <= kMostSelectingDepth / 2
             ? SelectingGemm<T, Result, kMostSelectingDepth / 2>
             : SelectingGemm<T, Result, kMostSelectingDepth>;
}

template <typename T>
auto KernelFor(DType result, int64_t k) {
  return result == DType::kF32 ? KernelFor<T, float>(k) : KernelFor<T, T>(k);
}

}  // namespace

bool HasSelectingGemm() { return HasTensorCode(KernelFor<__half, float>(1)); }

cudaError_t LaunchSelectingGemm(const GemmShape& shape, const GemmArgs& args,
                                cudaStream_t stream) {
  return Launch(shape.types.a == DType::kF16
                    ? KernelFor<__half>(shape.types.d, shape.k)
                    : KernelFor<__nv_bfloat16>(shape.types.d, shape.k),
                {.a = args.a,
                 .b = args.b,
                 .bias = args.bias,
                 .best = args.d,
                 .a_leading = shape.a.leading,
                 .b_leading = shape.b.leading,
                 .m = static_cast<int>(shape.m),
                 .n = static_cast<int>(shape.selected_cols),
                 .k = static_cast<int>(shape.k),
                 .alpha = static_cast<float>(args.alpha.real()),
                 .b_along_k = shape.b.column_major},
                dim3(DivideUp(shape.m, kBlockRows)), dim3(kThreads), stream);
}

}  // namespace remul::server
