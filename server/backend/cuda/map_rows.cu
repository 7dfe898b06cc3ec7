// A thread keeps a chunk of a row in registers, and does every action to it. A
// block's x runs along a row, and its y over rows.

#include <algorithm>
#include <bit>

#include "server/backend/cuda/pack.h"
#include "server/backend/cuda/row_access.h"
#include "server/backend/cuda/row_kernels.h"
#include "server/backend/row_formula.h"

namespace remul::server {
namespace {

constexpr int kChunk = RowPass::kPadding;
constexpr int kMostThreads = RowPass::kMostFusedWidth / kChunk;
constexpr int kUsualThreads = 128;

// A thread's elements.
struct Chunk {
  int64_t row;
  int col;
  // How many lie within the pass. It may be 0 or less, or above kChunk.
  int count;
};

template <typename T>
__device__ bool IsWhole(const T* at, int count) {
  return count >= kChunk && reinterpret_cast<uintptr_t>(at) % 16 == 0;
}

__device__ void Load(const RowAction& action, const Chunk& chunk, float* y) {
  if (action.operand.data == nullptr || chunk.count <= 0)
    return SetEach(y, kChunk, [&](int) { return action.number; });
  const int64_t row = action.ids != nullptr ? action.ids[chunk.row] : chunk.row;
  WithFloatType(action.operand.dtype, [&]<typename T>(T* /*type*/) {
    using Lanes = Pack<T, kChunk>;
    const T* from = At<T>(action.operand, row, action.repeats ? 0 : chunk.col);
    const Lanes lanes = !action.repeats && IsWhole(from, chunk.count)
                            ? *reinterpret_cast<const Lanes*>(from)
                            : Lanes::Gather(from, action.repeats ? 0 : 1,
                                            FirstLanes(chunk.count, kChunk));
    SetEach(y, kChunk, [&](int i) { return Widen(lanes.Get(i)); });
  });
}

__device__ void Store(const RowAction& action, const Chunk& chunk, float* x) {
  if (chunk.count <= 0) return;
  WithFloatType(action.operand.dtype, [&]<typename T>(T* /*type*/) {
    Pack<T, kChunk> lanes{};
#pragma unroll
    for (int i = 0; i < kChunk; ++i)
      lanes.Put(i, Convert<T>(i < chunk.count ? x[i] : 0.0F));
    T* to = At<T>(action.operand, chunk.row, chunk.col);
    const int count = action.pads ? kChunk : chunk.count;
    if (IsWhole(to, count)) {
      *reinterpret_cast<Pack<T, kChunk>*>(to) = lanes;
    } else {
      lanes.Scatter(to, 1, FirstLanes(count, kChunk));
    }
  });
}

// Joins the values of a row's threads. Every thread of the block must call it.
template <typename Join>
__device__ float JoinRow(float value, float neutral, Join join) {
  value = JoinLanes(value, Threads(), join);
  if (Threads() <= kWarpLanes) return value;
  __shared__ float by_warp[kWarpLanes];
  const int lane = Thread() % kWarpLanes;
  __syncthreads();
  if (lane == 0) by_warp[Thread() / kWarpLanes] = value;
  __syncthreads();
  return JoinLanes(lane < Threads() / kWarpLanes ? by_warp[lane] : neutral,
                   kWarpLanes, join);
}

// For a RowReduction. `for_chunks` calls its argument with each of the thread's
// chunks: its elements, and their count.
template <typename ForChunks>
struct Row {
  template <typename Term, typename Join>
  __device__ float Reduce(Term term, float neutral, Join join) const {
    float value = neutral;
    for_chunks([&](const float* x, int count) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        if (i < count) value = join(value, term(x[i]));
      }
    });
    return JoinRow(value, neutral, join);
  }
  template <typename Term>
  __device__ float Sum(Term term) const {
    return Reduce(term, 0, Plus());
  }
  __device__ float Max() const {
    return Reduce([](float x) { return x; }, -INFINITY, Larger());
  }

  ForChunks for_chunks;
};

template <typename ForChunks>
__device__ RowReduction Reduce(const RowAction& action, int64_t width,
                               ForChunks for_chunks) {
  return {action, width, Row<ForChunks>{for_chunks}};
}

// `reduce` gives the RowReduction of an action and the chunk's elements.
template <typename Reducer>
__device__ void Act(const RowPass& pass, const Chunk& chunk, Reducer reduce) {
  float x[kChunk] = {};
  for (int index = 0; index < pass.count; ++index) {
    const RowAction& action = pass.actions[index];
    if (ReadsOperand(action.code)) {
      float y[kChunk];
      Load(action, chunk, y);
      Calculate(action.code, x, y, kChunk);
    } else if (action.code == RowAction::Code::kStore) {
      Store(action, chunk, x);
    } else if (action.code == RowAction::Code::kApply) {
      Apply(action.function, x, kChunk);
    } else if (action.code == RowAction::Code::kRound) {
      WithFloatType(action.operand.dtype, [&]<typename T>(T* /*type*/) {
        SetEach(x, kChunk, [&](int i) { return Widen(Convert<T>(x[i])); });
      });
    } else {
      reduce(action, x).Apply(x, kChunk);
    }
  }
}

__device__ Chunk OwnChunk(const RowPass& pass) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  const int col =
      (static_cast<int>(blockIdx.y) * Threads() + Thread()) * kChunk;
  return {row, col, row < pass.rows ? static_cast<int>(pass.width) - col : 0};
}

// No action depends on all of a row, so that few registers do.
__global__ void __launch_bounds__(kUsualThreads)
    MapElements(const __grid_constant__ RowPass pass) {
  Act(pass, OwnChunk(pass),
      [](const RowAction&, const float*) { return RowReduction(); });
}

// A block has whole rows.
__global__ void __launch_bounds__(kMostThreads)
    MapRows(const __grid_constant__ RowPass pass) {
  const Chunk chunk = OwnChunk(pass);
  Act(pass, chunk, [&](const RowAction& action, const float* x) {
    return Reduce(action, pass.width, [&](auto use) { use(x, chunk.count); });
  });
}

// A block loops over one row, which it reads anew for each sum.
__global__ void __launch_bounds__(kMostThreads)
    MapWideRows(const __grid_constant__ RowPass pass) {
  const auto for_own = [&](auto use) {
    const auto width = static_cast<int>(pass.width);
    for (int col = Thread() * kChunk; col < width; col += Threads() * kChunk)
      use(Chunk{blockIdx.x, col, width - col});
  };
  const RowReduction reduction =
      Reduce(pass.actions[1], pass.width, [&](auto use) {
        for_own([&](const Chunk& chunk) {
          float x[kChunk];
          Load(pass.actions[0], chunk, x);
          use(x, chunk.count);
        });
      });
  for_own([&](const Chunk& chunk) {
    Act(pass, chunk, [&](const RowAction&, const float*) { return reduction; });
  });
}

}  // namespace

cudaError_t LaunchMapRows(const RowPass& pass, cudaStream_t stream) {
  const bool reduces =
      std::any_of(pass.actions, pass.actions + pass.count,
                  [](const RowAction& action) { return Reduces(action.code); });
  if (reduces && pass.width > RowPass::kMostFusedWidth)
    return Launch(MapWideRows, pass, dim3(pass.rows), dim3(kMostThreads),
                  stream);
  const int64_t chunks = DivideUp(pass.width, kChunk);
  if (chunks <= kWarpLanes) {
    const unsigned across = std::bit_ceil(static_cast<unsigned>(chunks));
    const dim3 block(across, kUsualThreads / across);
    return Launch(reduces ? MapRows : MapElements, pass,
                  dim3(DivideUp(pass.rows, block.y)), block, stream);
  }
  const int64_t blocks = reduces ? 1 : DivideUp(chunks, kUsualThreads);
  return Launch(reduces ? MapRows : MapElements, pass, dim3(pass.rows, blocks),
                dim3(DivideUp(chunks, blocks * kWarpLanes) * kWarpLanes),
                stream);
}

}  // namespace remul::server
