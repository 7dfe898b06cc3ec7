#include "server/backend/cpu/search.h"

#include <cblas.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <functional>
#include <latch>
#include <memory>
#include <vector>

#include "absl/base/attributes.h"
#include "absl/functional/function_ref.h"
#include "common/layout.h"
#include "common/thread_pool.h"
#include "server/backend/cpu/search_vectors.h"
#include "server/backend/cpu/simd.h"

namespace remul::server {
namespace {

// Rows whose sums stay in registers together.
constexpr int kTileRows = 6;
// Every vector's pitch is a multiple of so many elements.
constexpr int kLeastLanes = 8;
// From so many queries on, they lie side by side in registers.
constexpr int kManyQueries = 6;
constexpr int kMostLanes = 16;
// Elements of rows that a thread takes at a time.
constexpr int64_t kTaskElements = 128 << 10;

template <int kLanes>
struct Register {
  // NOLINTNEXTLINE(modernize-use-using): an alias would lose the attributes.
  typedef float Type
      __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
};

using TileRows = std::array<const float*, kTileRows>;
// By row and query.
using TileSums =
    std::array<std::array<float, SearchStep::kMostQueries>, kTileRows>;

// Runs tasks 0 to count - 1, on this thread and on others that are free.
void ForEachTask(int64_t count, absl::FunctionRef<void(int64_t)> task) {
  static const int helpers = openblas_get_num_threads() - 1;
  static auto& pool = *new ThreadPool(helpers);
  // A helper that comes late finds no task, and touches only this.
  struct Progress {
    explicit Progress(int64_t count) : unfinished(count) {}
    std::atomic<int64_t> next = 0;
    std::latch unfinished;
  };
  const auto progress = std::make_shared<Progress>(count);
  const auto work = [progress, count, task] {
    for (int64_t i = progress->next++; i < count; i = progress->next++) {
      task(i);
      progress->unfinished.count_down();
    }
  };
  for (int i = 0; i < std::min<int64_t>(helpers, count - 1); ++i)
    pool.Post(work);
  work();
  progress->unfinished.wait();
}

// For one query, with the lanes along the vectors.
template <int kLanes>
void MultiplyOne(const TileRows& rows, int64_t width, const float* query,
                 int index, TileSums& sums) {
  using Floats = typename Register<kLanes>::Type;
  Floats partial[kTileRows] = {};
  const float* const next = rows.back() + width;
  for (int64_t i = 0; i < width; i += kLanes) {
    const Floats y = *reinterpret_cast<const Floats*>(query + i);
#pragma GCC unroll 8
    for (int r = 0; r < kTileRows; ++r) {
      if (r % 2 == 0)
        __builtin_prefetch(next + kTileRows * i + int64_t{r} * kLanes);
      partial[r] += *reinterpret_cast<const Floats*>(rows[r] + i) * y;
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kTileRows; ++r) {
    float sum = 0;
    for (int lane = 0; lane < kLanes; ++lane) sum += partial[r][lane];
    sums[r][index] = sum;
  }
}

// For kRegisters * kLanes queries from `first` on, with one in each lane.
// `queries` has a row of `pitch` for each element.
template <int kLanes, int kRegisters>
void MultiplyMany(const TileRows& rows, int64_t width, const float* queries,
                  int64_t pitch, int first, TileSums& sums) {
  using Floats = typename Register<kLanes>::Type;
  Floats partial[kTileRows][kRegisters] = {};
  const float* const next = rows.back() + width;
  for (int64_t i = 0; i < width; ++i) {
    __builtin_prefetch(next + kTileRows * i);
    const auto* y =
        reinterpret_cast<const Floats*>(queries + i * pitch + first);
#pragma GCC unroll 8
    for (int r = 0; r < kTileRows; ++r) {
#pragma GCC unroll 4
      for (int j = 0; j < kRegisters; ++j) partial[r][j] += rows[r][i] * y[j];
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kTileRows; ++r) {
#pragma GCC unroll 4
    for (int j = 0; j < kRegisters; ++j)
      reinterpret_cast<Floats*>(&sums[r][first])[j] = partial[r][j];
  }
}

// A change may be writing it meanwhile; see RowInfo.
ABSL_ATTRIBUTE_NO_SANITIZE_THREAD bool IsInVersion(const RowInfo& info,
                                                   uint64_t version) {
  return info.removed > version;
}

// The scan of one step. Threads share it.
class Scanner {
 public:
  explicit Scanner(const SearchStep& step)
      : step_(step),
        width_(step.format.pitch() / SizeOf(step.format.dtype)),
        many_(step.query_count >= kManyQueries),
        columns_(many_ ? RoundUp(step.query_count, kMostLanes)
                       : step.query_count),
        memory_(width_ * columns_ + kMostLanes) {
    void* start = memory_.data();
    size_t room = memory_.size() * sizeof(float);
    queries_ = static_cast<float*>(
        std::align(kMostLanes * sizeof(float), 1, start, room));
    std::vector<float> values(width_);
    for (int query = 0; query < step.query_count; ++query) {
      WidenElements(step.format.query_dtype(),
                    step.vectors + query * step.format.query_pitch(), values);
      for (int64_t i = 0; i < width_; ++i)
        queries_[many_ ? i * columns_ + query : query * width_ + i] = values[i];
      factors_[query] = step.queries[query].factor;
      thresholds_[query] = step.queries[query].threshold;
    }
  }

  int64_t width() const { return width_; }

  template <int kLanes>
  void Scan(int64_t begin, int64_t end) const {
    const IndexFormat& format = step_.format;
    const bool widens = format.dtype != DType::kF32;
    std::vector<float> widened(widens ? kTileRows * width_ : 0);
    const SegmentRef* segment =
        FindSegment(step_.segments, step_.segment_count, begin);
    while (begin < end) {
      if (begin == segment->end) ++segment;
      const int64_t row = begin - segment->begin;
      const int64_t count =
          std::min<int64_t>(kTileRows, std::min(end, segment->end) - begin);
      const std::byte* const vectors = segment->vectors + row * format.pitch();
      if (widens)
        WidenElements(format.dtype, vectors,
                      std::span(widened).first(count * width_));
      const float* const first =
          widens ? widened.data() : reinterpret_cast<const float*>(vectors);
      TileRows rows;
      for (int r = 0; r < kTileRows; ++r)
        rows[r] = first + std::min<int64_t>(r, count - 1) * width_;
      alignas(64) TileSums sums;
      Multiply<kLanes>(rows, sums);
      for (int r = 0; r < count; ++r)
        Enter(sums[r].data(), segment->infos[row + r], begin + r);
      begin += count;
    }
  }

 private:
  template <int kLanes>
  void Multiply(const TileRows& rows, TileSums& sums) const {
    const int count = step_.query_count;
    for (int query = 0; query < count;) {
      const int registers = (count - query + kLanes - 1) / kLanes;
      if (!many_) {
        MultiplyOne<std::min(kLanes, kLeastLanes)>(
            rows, width_, queries_ + query * width_, query, sums);
        ++query;
      } else if (kLanes == kMostLanes && registers >= 4) {
        MultiplyMany<kLanes, 4>(rows, width_, queries_, columns_, query, sums);
        query += 4 * kLanes;
      } else if (registers >= 2) {
        MultiplyMany<kLanes, 2>(rows, width_, queries_, columns_, query, sums);
        query += 2 * kLanes;
      } else {
        MultiplyMany<kLanes, 1>(rows, width_, queries_, columns_, query, sums);
        query += kLanes;
      }
    }
  }

  // Turns a row's sums into scores, and appends it where it passes.
  void Enter(float* __restrict scores, const RowInfo& info,
             int64_t position) const {
    const float factor =
        RowFactor(step_.format.metric, info.scale, info.square);
    const float offset = RowOffset(step_.format.metric, info.square);
    int passing = 0;
    for (int i = 0; i < step_.query_count; ++i) {
      scores[i] = scores[i] * factor * factors_[i] - offset;
      passing += scores[i] > thresholds_[i] ? 1 : 0;
    }
    for (int i = 0; passing > 0; ++i) {
      if (!(scores[i] > thresholds_[i])) continue;
      --passing;
      SearchQuery& query = step_.queries[i];
      if (position >= query.rows || !HasTag(query, step_.tags, info.tag) ||
          !IsInVersion(info, query.version))
        continue;
      const uint32_t index =
          std::atomic_ref(query.count).fetch_add(1, std::memory_order_relaxed);
      step_.candidates[i * step_.capacity + index] =
          CandidateOf(scores[i], position);
    }
  }

  const SearchStep& step_;
  // Elements in a pitch.
  const int64_t width_;
  const bool many_;
  const int64_t columns_;
  std::vector<float> memory_;
  float* queries_;
  std::array<float, SearchStep::kMostQueries> factors_{};
  std::array<float, SearchStep::kMostQueries> thresholds_{};
};

void Trim(const SearchStep& step, int64_t index) {
  SearchQuery& query = step.queries[index];
  uint64_t* const candidates = step.candidates + index * step.capacity;
  if (query.count >= query.k) {
    std::nth_element(candidates, candidates + query.k - 1,
                     candidates + query.count, std::greater());
    query.count = query.k;
    query.threshold = ScoreOf(candidates[query.k - 1]);
  }
  if (step.results == nullptr) return;
  for (uint32_t i = 0; i < query.k; ++i) {
    step.results[query.first_result + i] =
        i < query.count ? NeighborOf(step, candidates[i]) : Neighbor{-1, 0};
  }
}

}  // namespace

void HostSearch(const SearchStep& step) {
  const Scanner scanner(step);
  const int64_t rows =
      RoundUp(CeilDiv(kTaskElements, scanner.width()), kTileRows);
  ForEachTask(CeilDiv(step.end - step.begin, rows), [&](int64_t task) {
    const int64_t begin = step.begin + task * rows;
    WithSimd([&](auto lanes) {
      scanner.Scan<decltype(lanes)::value>(begin,
                                           std::min(begin + rows, step.end));
    });
  });
  ForEachTask(step.query_count, [&](int64_t query) { Trim(step, query); });
}

}  // namespace remul::server
