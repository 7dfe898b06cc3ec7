// The scan of a search. A warp takes a tile of 32 rows, which go from memory
// straight to its registers; the queries wait in shared memory, and the scores
// are never stored.
//
// Of each run of 64 bytes, lane 4g + t loads the 16 at 16t, of rows g, g + 8,
// g + 16 and g + 24. That is not the order along k that a tensor core expects,
// but the queries are read in the same one. Of each group of 8 queries, the
// lane ends with the scores of queries 2t and 2t + 1 for its four rows.

#include <algorithm>
#include <type_traits>

#include "server/backend/cuda/row_access.h"
#include "server/backend/cuda/search.h"
#include "server/backend/cuda/tensor_cores.h"

namespace remul::server {

extern __shared__ uint4 scan_queries[];

namespace {

constexpr int kScanThreads = 256;
constexpr int kBlocksAtOnce = 2;
constexpr int kScanWarps = kScanThreads / kWarpLanes;
// Blocks are short, so that they even out and let other streams in.
constexpr int kTilesForAWarp = 2;
constexpr int kTileRows = SegmentRef::kRowMultiple;
constexpr int kGroupQueries = 8;

struct Scan {
  SearchStep step;
  // In units of 16 bytes.
  int pitch;
  int query_pitch;
};

#ifdef __CUDA_ARCH__

constexpr int kLaneRows = 4;
using Units = uint4[kLaneRows];
// By row, and by query of the lane's two.
using Sums = float[kLaneRows][2];

// Passes the first cache by, and has the second fetch what comes next. It is
// not marked as read-only, or the compiler would move it past __syncwarp.
__device__ uint4 LoadOnce(const uint4* from) {
#if __CUDA_ARCH__ >= 800
  uint4 unit;
  asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(unit.x), "=r"(unit.y), "=r"(unit.z), "=r"(unit.w)
               : "l"(from)
               : "memory");
  return unit;
#else
  return __ldcs(from);
#endif
}

// Eight i8 as f16. A byte under the bits of 1024 adds its value to that.
__device__ uint4 ToHalves(uint32_t first, uint32_t second) {
  const auto pair = [](uint32_t bytes, uint32_t selector) {
    uint32_t halves = __byte_perm(bytes ^ 0x80808080U, 0x64646464U, selector);
    asm("sub.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(0x64806480U));
    return halves;
  };
  return {pair(first, 0x4140), pair(first, 0x4342), pair(second, 0x4140),
          pair(second, 0x4342)};
}

// Multiply without tensor cores: the four lanes of a row pass their units
// round.
template <typename T, int kGroups, int kSpacing, typename QueryAt>
__device__ void MultiplyByLanes(const Units& rows, QueryAt query_at,
                                Sums (&sums)[kGroups]) {
  constexpr int kCount = sizeof(uint4) / sizeof(T);
  const int t = Thread() % 4;
  // Halves come here only on old GPUs, and would take minutes to compile.
  constexpr int kUnrolled = sizeof(T) == 4 ? 4 : 1;
#pragma unroll kUnrolled
  for (int turn = 0; turn < 4; ++turn) {
    float x[kLaneRows][kCount];
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      const auto pass = [&](uint32_t word) {
        return turn == 0 ? word : __shfl_xor_sync(kAllLanes, word, turn);
      };
      const uint4 unit = {pass(rows[r].x), pass(rows[r].y), pass(rows[r].z),
                          pass(rows[r].w)};
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        x[r][i] = static_cast<float>(reinterpret_cast<const T*>(&unit)[i]);
    }
#pragma unroll
    for (int query = 0; query < 2 * kGroups; ++query) {
      const uint4 unit = query_at(query / 2 * kGroupQueries + 2 * t +
                                  query % 2)[kSpacing * (t ^ turn)];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const auto y = static_cast<float>(reinterpret_cast<const T*>(&unit)[i]);
#pragma unroll
        for (int r = 0; r < kLaneRows; ++r) {
          float& sum = sums[query / 2][r][query % 2];
          sum = fmaf(x[r][i], y, sum);
        }
      }
    }
  }
}

// sums += rows . queries, over one unit of each lane. `query_at` gives a
// query's unit for lane 0, and those for the next lanes are kSpacing apart.
template <typename T, int kGroups, int kSpacing, typename QueryAt>
__device__ void Multiply(const Units& rows, QueryAt query_at,
                         Sums (&sums)[kGroups]) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 2) {
    const int lane = Thread() % kWarpLanes;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const uint4 y =
          query_at(group * kGroupQueries + lane / 4)[kSpacing * (lane % 4)];
      const uint32_t b[] = {y.x, y.y, y.z, y.w};
#pragma unroll
      for (int r = 0; r < kLaneRows; r += 2) {
        const uint4& upper = rows[r];
        const uint4& lower = rows[r + 1];
        Sums& own = sums[group];
        float d[] = {own[r][0], own[r][1], own[r + 1][0], own[r + 1][1]};
        MultiplyAdd<T>({upper.x, lower.x, upper.y, lower.y}, b, d);
        MultiplyAdd<T>({upper.z, lower.z, upper.w, lower.w}, b + 2, d);
#pragma unroll
        for (int i = 0; i < 4; ++i) own[r + i / 2][i % 2] = d[i];
      }
    }
  } else
#endif
  {
    MultiplyByLanes<T, kGroups, kSpacing>(rows, query_at, sums);
  }
}

// Appends those of the lane's rows that are `passing` and that its query sees.
// The whole warp calls it, and the eight lanes of a query count as one.
__device__ __noinline__ void Enter(const SearchStep& step, int first_query,
                                   const RowInfo* infos, uint32_t position,
                                   float4 scores, uint32_t passing) {
  const int lane = Thread() % kWarpLanes;
  const int index = first_query + 2 * (lane % 4);
  SearchQuery* const query = step.queries + index;
#pragma unroll
  for (int r = 0; r < kLaneRows; ++r) {
    if ((passing >> r & 1) == 0) continue;
    const RowInfo& info = infos[8 * r];
    if (position + 8 * r >= query->rows ||
        !HasTag(*query, step.tags, info.tag) || info.removed <= query->version)
      passing ^= 1 << r;
  }
  if (!__any_sync(kAllLanes, passing != 0)) return;
  uint32_t end = __popc(passing);
  for (int distance = 4; distance < kWarpLanes; distance *= 2) {
    const uint32_t before = __shfl_up_sync(kAllLanes, end, distance);
    if (lane >= distance) end += before;
  }
  uint32_t start = 0;
  if (lane >= kWarpLanes - 4 && end > 0) start = atomicAdd(&query->count, end);
  end += __shfl_sync(kAllLanes, start, kWarpLanes - 4 + lane % 4);
  const float each[] = {scores.x, scores.y, scores.z, scores.w};
#pragma unroll
  for (int r = 0; r < kLaneRows; ++r) {
    if ((passing >> r & 1) != 0)
      step.candidates[index * step.capacity + --end] =
          CandidateOf(each[r], position + 8 * r);
  }
}

// Multiplies the tile whose row g, for this lane, is `vectors`.
template <typename T, int kGroups, bool kShared>
__device__ void MultiplyTile(const Scan& scan, const uint4* vectors,
                             Sums (&sums)[kGroups]) {
  // How many runs of each row are in flight, as far as the registers go.
  constexpr int kRuns = __CUDA_ARCH__ < 800             ? 1
                        : kGroups > 4 || sizeof(T) == 4 ? 2
                                                        : 4;
  constexpr int kSpacing = sizeof(T) == 1 ? 2 : 1;
  const auto query_at = [&](int offset) {
    return [&scan, offset](int query) {
      if constexpr (kShared) {
        return scan_queries + query * scan.query_pitch + offset;
      } else {
        return reinterpret_cast<const uint4*>(scan.step.vectors) +
               min(query, scan.step.query_count - 1) * scan.query_pitch +
               offset;
      }
    };
  };
  const auto multiply = [&](const Units& rows, int unit) {
    if constexpr (sizeof(T) == 1) {
#pragma unroll
      for (int part = 0; part < 2; ++part) {
        Units halves;
#pragma unroll
        for (int r = 0; r < kLaneRows; ++r) {
          halves[r] = part == 0 ? ToHalves(rows[r].x, rows[r].y)
                                : ToHalves(rows[r].z, rows[r].w);
        }
        Multiply<__half, kGroups, kSpacing>(halves, query_at(2 * unit + part),
                                            sums);
      }
    } else {
      Multiply<T, kGroups, kSpacing>(rows, query_at(unit), sums);
    }
  };

  const int t = Thread() % 4;
  int unit = 0;
#pragma unroll 1
  for (; unit + 4 * kRuns <= scan.pitch; unit += 4 * kRuns) {
    Units rows[kRuns];
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run)
        rows[run][r] =
            LoadOnce(vectors + 8 * r * scan.pitch + unit + t + 4 * run);
    }
    // Keeps the compiler from putting loads off until they are needed.
    __syncwarp();
#pragma unroll
    for (int run = 0; run < kRuns; ++run) multiply(rows[run], unit + 4 * run);
  }
#pragma unroll 1
  for (; unit < scan.pitch; unit += 4) {
    Units rows = {};
    if (unit + t < scan.pitch) {
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r)
        rows[r] = LoadOnce(vectors + 8 * r * scan.pitch + unit + t);
    }
    multiply(rows, unit);
  }
}

#endif  // __CUDA_ARCH__

// For up to kGroups groups of queries. A tile's rows beyond the step's end hold
// anything, and so do the queries beyond the last: no score mixes them in.
template <typename T, int kGroups, bool kShared>
__global__ void __launch_bounds__(kScanThreads, kBlocksAtOnce)
    ScanKernel(const __grid_constant__ Scan scan) {
#ifdef __CUDA_ARCH__
  const SearchStep& step = scan.step;
  // Each query's threshold and factor.
  __shared__ float2 bars[kGroups * kGroupQueries];
  if (Thread() < kGroups * kGroupQueries) {
    const SearchQuery* const query = step.queries + Thread();
    bars[Thread()] = Thread() < step.query_count
                         ? float2{query->threshold, query->factor}
                         : float2{INFINITY, 0};
  }
  if constexpr (kShared) {
    const auto* queries = reinterpret_cast<const uint4*>(step.vectors);
#pragma unroll 4
    for (int i = Thread(); i < step.query_count * scan.query_pitch;
         i += kScanThreads)
      scan_queries[i] = __ldg(queries + i);
  }
  __syncthreads();

  const int lane = Thread() % kWarpLanes;
  const int64_t warp = int64_t{Thread() / kWarpLanes} * gridDim.x + blockIdx.x;
  for (int64_t tile = step.begin + warp * kTileRows; tile < step.end;
       tile += int64_t{gridDim.x} * kScanWarps * kTileRows) {
    const SegmentRef& segment =
        *FindSegment(step.segments, step.segment_count, tile);
    const auto position = static_cast<uint32_t>(tile + lane / 4);
    const int64_t row = position - segment.begin;
    const RowInfo* const infos = segment.infos + row;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(infos + 8 * (lane % 4)));
    Sums sums[kGroups] = {};
    MultiplyTile<T, kGroups, kShared>(
        scan,
        reinterpret_cast<const uint4*>(segment.vectors) + row * scan.pitch,
        sums);

    float factors[kLaneRows];
    float offsets[kLaneRows];
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      const RowInfo& info = infos[8 * r];
      factors[r] = RowFactor(step.format.metric, info.scale, info.square);
      offsets[r] = RowOffset(step.format.metric, info.square);
    }
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const int first_query = i / 2 * kGroupQueries + i % 2;
      const float2 bar = bars[first_query + 2 * (lane % 4)];
      float scores[kLaneRows];
      uint32_t passing = 0;
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) {
        scores[r] = sums[i / 2][r][i % 2] * factors[r] * bar.y - offsets[r];
        passing |= scores[r] > bar.x ? 1 << r : 0;
      }
      if (__any_sync(kAllLanes, passing != 0)) {
        Enter(step, first_query, infos, position,
              {scores[0], scores[1], scores[2], scores[3]}, passing);
      }
    }
  }
#else
  static_cast<void>(scan);
#endif
}

struct Variant {
  void (*kernel)(Scan);
  int queries;
  bool shared;
};

// The one for the next of `left` queries, of which `room` fit shared memory.
template <typename T>
Variant VariantFor(int left, int64_t room) {
  if constexpr (sizeof(T) < 4) {
    if (left > 32 && room >= 64) return {ScanKernel<T, 8, true>, 64, true};
  }
  // Without tensor cores, spare queries cost as much as others.
  if (left > (sizeof(T) < 4 ? 8 : 16) && room >= 32)
    return {ScanKernel<T, 4, true>, 32, true};
  if constexpr (sizeof(T) == 4) {
    if (left > 8 && room >= 16) return {ScanKernel<T, 2, true>, 16, true};
  }
  if (room >= 8) return {ScanKernel<T, 1, true>, 8, true};
  return {ScanKernel<T, 1, false>, 8, false};
}

Variant VariantFor(DType dtype, int left, int64_t room) {
  switch (dtype) {
    case DType::kF16:
      return VariantFor<__half>(left, room);
    case DType::kBF16:
      return VariantFor<__nv_bfloat16>(left, room);
    case DType::kI8:
      return VariantFor<int8_t>(left, room);
    default:
      return VariantFor<float>(left, room);
  }
}

}  // namespace

cudaError_t LaunchScan(const SearchStep& step, cudaStream_t stream) {
  int device = 0;
  int units = 0;
  int shared_bytes = 0;
  cudaError_t error = cudaGetDevice(&device);
  if (error == cudaSuccess)
    error =
        cudaDeviceGetAttribute(&units, cudaDevAttrMultiProcessorCount, device);
  if (error == cudaSuccess)
    error = cudaDeviceGetAttribute(
        &shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  shared_bytes -= SearchStep::kMostQueries * static_cast<int>(sizeof(float2));

  // Few tiles spread over all multiprocessors.
  const int64_t tiles = DivideUp(step.end - step.begin, kTileRows);
  const int64_t at_once = int64_t{units} * kBlocksAtOnce;
  const int64_t blocks = std::min(
      tiles, at_once * DivideUp(tiles, at_once * kScanWarps * kTilesForAWarp));
  const int64_t query_bytes = step.format.query_pitch();
  Scan scan{step, static_cast<int>(step.format.pitch() / 16),
            static_cast<int>(query_bytes / 16)};
  for (int left = step.query_count; left > 0 && error == cudaSuccess;) {
    const Variant variant =
        VariantFor(step.format.dtype, left, shared_bytes / query_bytes);
    const int count = scan.step.query_count = std::min(left, variant.queries);
    error = cudaFuncSetAttribute(reinterpret_cast<const void*>(variant.kernel),
                                 cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 shared_bytes);
    if (error != cudaSuccess) break;
    error = Launch(variant.kernel, scan, dim3(blocks), dim3(kScanThreads),
                   stream, variant.shared ? variant.queries * query_bytes : 0);
    left -= count;
    scan.step.queries += count;
    scan.step.vectors += count * query_bytes;
    scan.step.candidates += count * step.capacity;
  }
  return error;
}

}  // namespace remul::server
