// Attention in f32 arithmetic, for any type and head. A block takes a quarter
// of a tile's queries for one head, and goes through the keys with a running
// maximum and sum. A warp has four queries; a lane has one key of each round,
// and every 32nd column of the result.

#include "server/backend/cuda/row_access.h"
#include "server/backend/cuda/row_kernels.h"
#include "server/backend/numbers.h"

namespace remul::server {
namespace {

constexpr int kOwnQueries = 4;
constexpr int kWarps = 4;
constexpr int kQueries = kOwnQueries * kWarps;
constexpr int kKeys = kWarpLanes;

// kWidth is a multiple of 32, and no less than a head's columns.
template <typename T, int kWidth>
__global__ void __launch_bounds__(kWarps* kWarpLanes)
    Attend(const Attention attention) {
  constexpr int kOwnCols = kWidth / kWarpLanes;
  __shared__ float4 queries[kWarps][kWidth];
  // Keys or values. Column c of row r is at [r][c ^ r], so that neither a row
  // nor a column lies in one bank.
  __shared__ float staged[kKeys][kWidth];

  const QueryTile tile = attention.tiles[blockIdx.x];
  const int first = tile.first + static_cast<int>(blockIdx.z) * kQueries;
  if (first >= tile.length) return;
  const int lane = Thread() % kWarpLanes;
  const int warp = Thread() / kWarpLanes;
  const int own = first + warp * kOwnQueries;
  const int width = attention.head_width;
  const int64_t head = int64_t{blockIdx.y} * width;
  const auto element = [&](const RowOperand& operand, int row, int col) {
    return row < tile.length && col < width
               ? Widen(*At<T>(operand, tile.begin + row, head + col))
               : 0.0F;
  };
  const auto stage = [&](const RowOperand& operand, int from) {
    __syncthreads();
    for (int row = warp; row < kKeys; row += kWarps) {
#pragma unroll
      for (int col = lane; col < kWidth; col += kWarpLanes)
        staged[row][col ^ row] = element(operand, from + row, col);
    }
    __syncthreads();
  };
  for (int col = lane; col < kWidth; col += kWarpLanes) {
    queries[warp][col] = {
        element(attention.q, own, col), element(attention.q, own + 1, col),
        element(attention.q, own + 2, col), element(attention.q, own + 3, col)};
  }

  const float scale = 1 / sqrtf(static_cast<float>(width));
  float most[kOwnQueries] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
  float total[kOwnQueries] = {};
  float sums[kOwnQueries][kOwnCols] = {};
  const int keys = attention.causal && first + kQueries < tile.length
                       ? first + kQueries
                       : tile.length;
  for (int from = 0; from < keys; from += kKeys) {
    stage(attention.k, from);
    float weights[kOwnQueries] = {};
#pragma unroll 8
    for (int col = 0; col < kWidth; ++col) {
      const float4 query = queries[warp][col];
      const float key = staged[lane][col ^ lane];
      weights[0] = fmaf(query.x, key, weights[0]);
      weights[1] = fmaf(query.y, key, weights[1]);
      weights[2] = fmaf(query.z, key, weights[2]);
      weights[3] = fmaf(query.w, key, weights[3]);
    }
#pragma unroll
    for (int i = 0; i < kOwnQueries; ++i) {
      const bool seen =
          from + lane < keys && (!attention.causal || from + lane <= own + i);
      const float score = seen ? weights[i] * scale : -INFINITY;
      const float next = fmaxf(most[i], JoinLanes(score, kWarpLanes, Larger()));
      const float shift = next == -INFINITY ? 0 : next;
      const float decay = expf(most[i] - shift);
      most[i] = next;
      weights[i] = expf(score - shift);
      total[i] = fmaf(total[i], decay, weights[i]);
#pragma unroll
      for (int j = 0; j < kOwnCols; ++j) sums[i][j] *= decay;
    }
    stage(attention.v, from);
#pragma unroll 4
    for (int key = 0; key < kKeys; ++key) {
#pragma unroll
      for (int i = 0; i < kOwnQueries; ++i) {
        const float weight = __shfl_sync(kAllLanes, weights[i], key);
#pragma unroll
        for (int j = 0; j < kOwnCols; ++j) {
          sums[i][j] = fmaf(weight, staged[key][(j * kWarpLanes + lane) ^ key],
                            sums[i][j]);
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kOwnQueries; ++i) {
    const float divisor = JoinLanes(total[i], kWarpLanes, Plus());
#pragma unroll
    for (int j = 0; j < kOwnCols; ++j) {
      const int col = j * kWarpLanes + lane;
      if (own + i < tile.length && col < width) {
        *At<T>(attention.out, tile.begin + own + i, head + col) =
            Convert<T>(sums[i][j] / divisor);
      }
    }
  }
}

}  // namespace

cudaError_t LaunchAttend(const Attention& attention, cudaStream_t stream) {
  if (SuitsTensorCores(attention)) return LaunchTensorAttend(attention, stream);
  return WithFloatType(attention.q.dtype, [&]<typename T>(T* /*type*/) {
    const int width = attention.head_width;
    return Launch(width <= 32    ? Attend<T, 32>
                  : width <= 64  ? Attend<T, 64>
                  : width <= 128 ? Attend<T, 128>
                                 : Attend<T, Attention::kMostHeadWidth>,
                  attention,
                  dim3(attention.tile_count, attention.heads,
                       QueryTile::kRows / kQueries),
                  dim3(kWarps * kWarpLanes), stream);
  });
}

}  // namespace remul::server
