// Unequal products in one launch. A block takes one tile of one product, and
// goes through k a slab at a time, loading the next while it multiplies.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#include <mma.h>
#endif

#include <type_traits>

#include "server/backend/cuda/kernels.h"
#include "server/backend/cuda/pack.h"
#include "server/backend/formula.h"
#include "server/backend/product_group.h"

namespace remul::server {
namespace {

constexpr int kSide = ProductGroup::kTileSide;
constexpr int kGroupThreads = 128;

struct GroupArgs {
  ProductGroup::Product products[ProductGroup::kMostProducts];
  // The block after each product's last.
  uint32_t ends[ProductGroup::kMostProducts];
  double alpha;
  Activation activation;
};

// A tile's part of a or of b in shared memory: kSide lines, which are rows of a
// or columns of b, by kDepth of k. It is contiguous where the operand is.
template <typename T>
struct Slab {
  static constexpr int kDepth = 128 / sizeof(T);
  static constexpr int kInChunk = 16 / sizeof(T);
  using Chunk = Pack<T, kInChunk>;

  // The spare chunk puts rows in different banks.
  __device__ static int Pitch(bool along_k) {
    return (along_k ? kDepth : kSide) + kInChunk;
  }
  __device__ const T* At(bool along_k, int line, int k) const {
    return reinterpret_cast<const T*>(chunks) +
           (along_k ? line * Pitch(true) + k : k * Pitch(false) + line);
  }

  alignas(32) Chunk chunks[kSide * (kDepth / kInChunk + 1)];
};

// A thread's share of one operand's way into its slab.
template <typename T>
class Loader {
 public:
  // The tile's lines start at `first`, of `count`.
  __device__ Loader(const std::byte* data, int64_t leading, bool along_k,
                    int first, int count, int depth)
      : from_(reinterpret_cast<const T*>(data) +
              (along_k ? first * leading : first)),
        leading_(leading),
        along_k_(along_k),
        aligned_((reinterpret_cast<uintptr_t>(from_) | leading * sizeof(T)) %
                     sizeof(Chunk) ==
                 0),
        lines_(count - first),
        depth_(depth) {}

  __device__ bool along_k() const { return along_k_; }

  // What lies outside the operand is zero.
  __device__ void Load(int k) {
    const T* const from = from_ + (along_k_ ? k : k * leading_);
    const int height = along_k_ ? lines_ : depth_ - k;
    const int width = along_k_ ? depth_ - k : lines_;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const T* const at = from + Row(i) * leading_ + Col();
      const int left = Row(i) < height ? width - Col() : 0;
      next_[i] = aligned_ && left >= kInChunk
                     ? *reinterpret_cast<const Chunk*>(at)
                     : Chunk::Gather(at, 1, FirstLanes(left, kInChunk));
    }
  }

  __device__ void Store(Slab<T>& slab) const {
#pragma unroll
    for (int i = 0; i < kOwn; ++i)
      slab.chunks[Row(i) * (Across() + 1) + Col() / kInChunk] = next_[i];
  }

 private:
  using Chunk = typename Slab<T>::Chunk;
  static constexpr int kInChunk = Slab<T>::kInChunk;
  static constexpr int kAlongK = Slab<T>::kDepth / kInChunk;
  static constexpr int kAlongLines = kSide / kInChunk;
  static constexpr int kOwn = kSide * kAlongK / kGroupThreads;

  // Chunks in a row of the slab.
  __device__ int Across() const { return along_k_ ? kAlongK : kAlongLines; }
  __device__ int Row(int i) const {
    const int chunk = i * kGroupThreads + Thread();
    return along_k_ ? chunk / kAlongK : chunk / kAlongLines;
  }
  __device__ int Col() const { return (Thread() & (Across() - 1)) * kInChunk; }

  const T* const from_;
  const int64_t leading_;
  const bool along_k_;
  const bool aligned_;
  const int lines_;
  const int depth_;
  Chunk next_[kOwn];
};

template <typename T>
using SumTile = Widened<T>[kSide][kSide + 4];

// A thread's sums: of every 16th row and every 8th column.
template <typename T>
class PlainSums {
 public:
  __device__ void Add(const Slab<T>& a, bool a_along_k, const Slab<T>& b,
                      bool b_along_k) {
    const T* x = a.At(a_along_k, Thread() / 8, 0);
    const T* y = b.At(b_along_k, Thread() % 8, 0);
    const int x_line = a_along_k ? 16 * Slab<T>::Pitch(true) : 16;
    const int y_line = b_along_k ? 8 * Slab<T>::Pitch(true) : 8;
#pragma unroll 4
    for (int k = 0; k < Slab<T>::kDepth; ++k) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          const int in_x = i * x_line;
          const int in_y = j * y_line;
          sums_[i][j] = std::fma(Widen(x[in_x]), Widen(y[in_y]), sums_[i][j]);
        }
      }
      x += a_along_k ? 1 : Slab<T>::Pitch(false);
      y += b_along_k ? 1 : Slab<T>::Pitch(false);
    }
  }

  __device__ void Store(SumTile<T>& tile) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int j = 0; j < 8; ++j)
        tile[Thread() / 8 + 16 * i][Thread() % 8 + 8 * j] = sums_[i][j];
    }
  }

 private:
  Widened<T> sums_[4][8] = {};
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

namespace wmma = nvcuda::wmma;

// A warp's sums on tensor cores: a quarter of the tile.
template <typename T>
class TensorSums {
 public:
  __device__ TensorSums() {
#pragma unroll
    for (int i = 0; i < 4; ++i) wmma::fill_fragment(sums_[i], 0.0F);
  }

  __device__ void Add(const Slab<T>& a, bool a_along_k, const Slab<T>& b,
                      bool b_along_k) {
    if (a_along_k) {
      b_along_k ? Add<true, true>(a, b) : Add<true, false>(a, b);
    } else {
      b_along_k ? Add<false, true>(a, b) : Add<false, false>(a, b);
    }
  }

  __device__ void Store(SumTile<T>& tile) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      wmma::store_matrix_sync(&tile[Row(i / 2)][Col(i % 2)], sums_[i],
                              kSide + 4, wmma::mem_row_major);
    }
  }

 private:
  template <typename Use, bool kRowMajor>
  using Fragment = wmma::fragment<
      Use, 16, 16, 16, T,
      std::conditional_t<kRowMajor, wmma::row_major, wmma::col_major>>;

  __device__ static int Row(int i) { return Thread() / 64 * 32 + 16 * i; }
  __device__ static int Col(int j) { return Thread() / 32 % 2 * 32 + 16 * j; }

  template <bool kAAlongK, bool kBAlongK>
  __device__ void Add(const Slab<T>& a, const Slab<T>& b) {
#pragma unroll
    for (int k = 0; k < Slab<T>::kDepth; k += 16) {
      Fragment<wmma::matrix_a, kAAlongK> x[2];
      Fragment<wmma::matrix_b, !kBAlongK> y[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        wmma::load_matrix_sync(x[i], a.At(kAAlongK, Row(i), k),
                               Slab<T>::Pitch(kAAlongK));
        wmma::load_matrix_sync(y[i], b.At(kBAlongK, Col(i), k),
                               Slab<T>::Pitch(kBAlongK));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i)
        wmma::mma_sync(sums_[i], x[i / 2], y[i % 2], sums_[i]);
    }
  }

  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums_[4];
};

template <typename T>
using Sums = std::conditional_t<sizeof(T) == 2, TensorSums<T>, PlainSums<T>>;

#else

template <typename T>
using Sums = PlainSums<T>;

#endif

// Finishes a tile that starts at (`row`, `col`), in runs of 16 bytes.
template <typename T, typename Result>
__device__ void Write(const GroupArgs& args,
                      const ProductGroup::Product& product,
                      const SumTile<T>& tile, int row, int col) {
  constexpr int kInChunk = 16 / sizeof(Result);
  constexpr int kAcross = kSide / kInChunk;
  using Chunk = Pack<Result, kInChunk>;
  const int x = Thread() % kAcross * kInChunk;
  const int left = product.n - col - x;
  const uint32_t mask = FirstLanes(left, kInChunk);
  const Chunk bias =
      product.bias == nullptr
          ? Chunk{}
          : Chunk::Gather(
                reinterpret_cast<const Result*>(product.bias) + col + x, 1,
                mask);
  const auto alpha = static_cast<Widened<T>>(args.alpha);
  for (int y = Thread() / kAcross; y < kSide && row + y < product.m;
       y += kGroupThreads / kAcross) {
    Chunk chunk{};
#pragma unroll
    for (int i = 0; i < kInChunk; ++i) {
      const Widened<T> value = alpha * tile[y][x + i] + Widen(bias.Get(i));
      chunk.Put(i, Convert<Result>(Activated(args.activation, value)));
    }
    Result* const to = reinterpret_cast<Result*>(product.d) +
                       int64_t{row + y} * product.d_leading + col + x;
    if (left >= kInChunk &&
        reinterpret_cast<uintptr_t>(to) % sizeof(Chunk) == 0) {
      *reinterpret_cast<Chunk*>(to) = chunk;
    } else {
      chunk.Scatter(to, 1, mask);
    }
  }
}

template <typename T, typename Result>
__global__ void __launch_bounds__(kGroupThreads)
    MultiplyGroup(const __grid_constant__ GroupArgs args) {
  constexpr size_t kBytes = sizeof(SumTile<T>) > 2 * sizeof(Slab<T>)
                                ? sizeof(SumTile<T>)
                                : 2 * sizeof(Slab<T>);
  alignas(32) __shared__ char memory[kBytes];
  auto* const slabs = reinterpret_cast<Slab<T>*>(memory);
  auto& tile = *reinterpret_cast<SumTile<T>*>(memory);

  int index = 0;
  for (int step = ProductGroup::kMostProducts / 2; step > 0; step /= 2) {
    if (args.ends[index + step - 1] <= blockIdx.x) index += step;
  }
  const ProductGroup::Product& product = args.products[index];
  int64_t block = blockIdx.x - (index == 0 ? 0 : args.ends[index - 1]);
  const int row =
      static_cast<int>(Peel(block, DivideUp(product.m, kSide))) * kSide;
  const int col = static_cast<int>(block) * kSide;

  Loader<T> a(product.a, abs(product.a_leading), product.a_leading > 0, row,
              product.m, product.k);
  Loader<T> b(product.b, abs(product.b_leading), product.b_leading < 0, col,
              product.n, product.k);
  Sums<T> sums;
  a.Load(0);
  b.Load(0);
  for (int k = 0; k < product.k;) {
    a.Store(slabs[0]);
    b.Store(slabs[1]);
    __syncthreads();
    k += Slab<T>::kDepth;
    if (k < product.k) {
      a.Load(k);
      b.Load(k);
    }
    sums.Add(slabs[0], a.along_k(), slabs[1], b.along_k());
    __syncthreads();
  }
  sums.Store(tile);
  __syncthreads();
  Write<T, Result>(args, product, tile, row, col);
}

template <typename T>
auto KernelFor(DType result) {
  return result == DType::kF32 ? MultiplyGroup<T, float> : MultiplyGroup<T, T>;
}

}  // namespace

cudaError_t LaunchProductGroup(const ProductGroup& group, cudaStream_t stream) {
  GroupArgs args{.alpha = group.alpha, .activation = group.activation};
  uint32_t blocks = 0;
  for (size_t i = 0; i < ProductGroup::kMostProducts; ++i) {
    if (i < group.products.size()) {
      const ProductGroup::Product& product = args.products[i] =
          group.products[i];
      blocks += DivideUp(product.m, kSide) * DivideUp(product.n, kSide);
    }
    args.ends[i] = blocks;
  }
  const auto kernel =
      group.input == DType::kF16    ? KernelFor<__half>(group.result)
      : group.input == DType::kBF16 ? KernelFor<__nv_bfloat16>(group.result)
      : group.input == DType::kF32  ? MultiplyGroup<float, float>
                                    : MultiplyGroup<double, double>;
  return Launch(kernel, args, dim3(blocks), dim3(kGroupThreads), stream);
}

}  // namespace remul::server
