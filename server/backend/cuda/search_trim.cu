// Cuts a search's candidates down to the best k. A block takes one query.

#include "server/backend/cuda/radix_select.h"
#include "server/backend/cuda/search.h"

namespace remul::server {
namespace {

constexpr int kTrimThreads = 1024;

__global__ void __launch_bounds__(kTrimThreads)
    TrimKernel(const SearchStep step) {
  SearchQuery& query = step.queries[blockIdx.x];
  uint64_t* const candidates = step.candidates + blockIdx.x * step.capacity;
  const uint32_t count = query.count;
  const uint32_t k = query.k;
  if (count >= k) {
    // No score is NaN, so no candidate is 0.
    const uint64_t least = KeepFrom<uint32_t>(
        FindBound(candidates, count, k, 64), candidates, count, 32);
    if (Thread() == 0) {
      query.count = k;
      query.threshold = ScoreOf(least << 32);
    }
  }
  if (step.results == nullptr) return;
  for (uint32_t i = Thread(); i < k; i += kTrimThreads) {
    step.results[query.first_result + i] =
        i < count ? NeighborOf(step, candidates[i]) : Neighbor{-1, 0};
  }
}

}  // namespace

cudaError_t LaunchTrim(const SearchStep& step, cudaStream_t stream) {
  return Launch(TrimKernel, step, dim3(step.query_count), dim3(kTrimThreads),
                stream);
}

}  // namespace remul::server
