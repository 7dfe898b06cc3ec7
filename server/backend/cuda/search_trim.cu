// Cuts a search's candidates down to the best k. A block takes one query, and
// finds the k-th best by its bytes, from the highest down.

#include "server/backend/cuda/row_access.h"
#include "server/backend/cuda/search.h"

namespace remul::server {
namespace {

constexpr int kTrimThreads = 1024;

#ifdef __CUDA_ARCH__

constexpr int kBins = 256;

// A number that exactly k of the candidates reach. They all differ.
__device__ uint64_t FindBound(const uint64_t* candidates, uint32_t count,
                              uint32_t k) {
  __shared__ uint32_t bins[kBins];
  __shared__ uint32_t found_bin;
  __shared__ uint32_t wanted_of_bin;
  uint64_t prefix = 0;
  for (int shift = 56;; shift -= 8) {
    if (Thread() < kBins) bins[Thread()] = 0;
    __syncthreads();
#pragma unroll 4
    for (uint32_t i = Thread(); i < count; i += kTrimThreads) {
      const uint64_t head = candidates[i] >> shift;
      if (head >> 8 == prefix) atomicAdd(&bins[head % kBins], 1U);
    }
    __syncthreads();
    if (Thread() < kWarpLanes) {
      constexpr int kLaneBins = kBins / kWarpLanes;
      const int top = kBins - 1 - kLaneBins * Thread();
      uint32_t own = 0;
      for (int i = 0; i < kLaneBins; ++i) own += bins[top - i];
      uint32_t above = own;
      for (int distance = 1; distance < kWarpLanes; distance *= 2) {
        const uint32_t more = __shfl_up_sync(kAllLanes, above, distance);
        if (Thread() >= distance) above += more;
      }
      above -= own;
      for (int bin = top; bin > top - kLaneBins; above += bins[bin--]) {
        if (above >= k || above + bins[bin] < k) continue;
        found_bin = bin;
        wanted_of_bin = k - above;
      }
    }
    __syncthreads();
    prefix = prefix << 8 | found_bin;
    k = wanted_of_bin;
    const bool whole_bin = k == bins[found_bin];
    __syncthreads();
    if (whole_bin || shift == 0) return prefix << shift;
  }
}

// Moves those that reach `bound` to the front, and gives their lowest score.
__device__ float Keep(uint64_t* candidates, uint32_t count, uint64_t bound) {
  constexpr int kAtOnce = 4;
  __shared__ uint32_t kept;
  __shared__ uint32_t lowest;
  if (Thread() == 0) {
    kept = 0;
    lowest = UINT32_MAX;
  }
  for (uint32_t first = 0; first < count; first += kAtOnce * kTrimThreads) {
    uint64_t own[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const uint32_t index = first + i * kTrimThreads + Thread();
      // No score is NaN, so no candidate is 0.
      own[i] = index < count ? candidates[index] : 0;
    }
    // From here on, only what has been read is overwritten.
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (own[i] == 0 || own[i] < bound) continue;
      candidates[atomicAdd(&kept, 1U)] = own[i];
      atomicMin(&lowest, static_cast<uint32_t>(own[i] >> 32));
    }
  }
  __syncthreads();
  return ScoreOf(uint64_t{lowest} << 32);
}

#endif  // __CUDA_ARCH__

__global__ void __launch_bounds__(kTrimThreads)
    TrimKernel(const SearchStep step) {
#ifdef __CUDA_ARCH__
  SearchQuery& query = step.queries[blockIdx.x];
  uint64_t* const candidates = step.candidates + blockIdx.x * step.capacity;
  const uint32_t count = query.count;
  const uint32_t k = query.k;
  if (count >= k) {
    const float lowest =
        Keep(candidates, count, FindBound(candidates, count, k));
    if (Thread() == 0) {
      query.count = k;
      query.threshold = lowest;
    }
  }
  if (step.results == nullptr) return;
  for (uint32_t i = Thread(); i < k; i += kTrimThreads) {
    step.results[query.first_result + i] =
        i < count ? NeighborOf(step, candidates[i]) : Neighbor{-1, 0};
  }
#else
  static_cast<void>(step);
#endif
}

}  // namespace

cudaError_t LaunchTrim(const SearchStep& step, cudaStream_t stream) {
  return Launch(TrimKernel, step, dim3(step.query_count), dim3(kTrimThreads),
                stream);
}

}  // namespace remul::server
