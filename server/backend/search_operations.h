#ifndef REMUL_SERVER_BACKEND_SEARCH_OPERATIONS_H_
#define REMUL_SERVER_BACKEND_SEARCH_OPERATIONS_H_

// An index as a device holds it, and the arguments of a search. The rules that
// decide a result are here too, for host and GPU code alike.

#include <cstddef>
#include <cstdint>

#include "remul/dtype.h"
#include "server/backend/numbers.h"

namespace remul::server {

// Values are those of remul.v1.Metric.
enum class Metric : uint8_t { kDot = 1, kCosine = 2, kL2 = 3 };

struct IndexFormat {
  static constexpr int kMostDim = 65536;

  bool operator==(const IndexFormat&) const = default;

  // Bytes from one vector to the next. Zeros follow its elements.
  int64_t pitch() const { return (dim * SizeOf(dtype) + 31) / 32 * 32; }
  DType query_dtype() const {
    return dtype == DType::kI8 ? DType::kF16 : dtype;
  }
  // The same for queries. It covers whole runs of 64 bytes of a vector, and
  // puts neighbouring queries in different banks of a GPU's shared memory.
  int64_t query_pitch() const {
    const int64_t runs = (pitch() + 63) / 64;
    return dtype == DType::kI8 ? 128 * runs + 16 : 64 * (runs | 1);
  }

  int dim = 0;
  Metric metric = Metric::kDot;
  // f32, f16, bf16 or i8.
  DType dtype = DType::kF32;
};

// What goes with each vector. Only `removed` ever changes, and it may while
// searches run: between two values that are both above their versions. So is
// any mix of those values' bytes, since one of the two is kNever.
struct alignas(16) RowInfo {
  static constexpr uint64_t kNever = UINT64_MAX;

  // The vector is `scale` times its elements, and `square` its squared length.
  float scale = 1;
  float square = 0;
  int64_t tag = 0;
  // The first version of the index that lacks it.
  uint64_t removed = kNever;
  int64_t id = 0;
};

// Rows that lie together. A device's segments are numbered through, and a row's
// number is its position.
struct SegmentRef {
  // Every segment has room for a multiple of so many rows.
  static constexpr int kRowMultiple = 32;

  const std::byte* vectors;
  const RowInfo* infos;
  // The positions that it has room for.
  int64_t begin;
  int64_t end;
};

REMUL_HOST_DEVICE inline const SegmentRef* FindSegment(const SegmentRef* first,
                                                       int count,
                                                       int64_t position) {
  for (; count > 1; count -= count / 2) {
    if (first[count / 2].begin <= position) first += count / 2;
  }
  return first;
}

// One query. Its score for a row is
//   factor * RowFactor(row) * (its elements . the row's) - RowOffset(row),
// and larger is better. It takes a whole cache line, for the sake of `count`.
struct alignas(128) SearchQuery {
  // A row becomes a candidate if its score is above this.
  float threshold;
  float factor;
  // Of its candidates. At first 0.
  uint32_t count;
  uint32_t k;
  // It sees the positions below `rows`, as of `version`.
  int64_t rows;
  uint64_t version;
  // The range of the tags that a row may have, and unless the count is 0, a
  // sorted list of them in SearchStep::tags.
  int64_t lowest_tag;
  int64_t highest_tag;
  int32_t first_tag;
  int32_t tag_count;
  // Where its k go in SearchStep::results.
  int64_t first_result;
};

// Its id is -1 where there is none.
struct alignas(16) Neighbor {
  int64_t id;
  float score;
};

// Scans some rows for some queries, adds those that pass to their candidates,
// cuts these down to the best k, and raises the thresholds. Steps go in order
// of position, so the lowest wins a tie. All is in device memory.
struct SearchStep {
  static constexpr int kMostQueries = 64;
  static constexpr int64_t kMostPositions = int64_t{1} << 32;

  IndexFormat format;
  const SegmentRef* segments;
  int segment_count;
  // Positions, of which there is one or more. `begin` is a multiple of
  // kRowMultiple.
  int64_t begin;
  int64_t end;

  SearchQuery* queries;
  int query_count;
  const std::byte* vectors;
  const int64_t* tags;
  // `capacity` for each query, which is at least its k and the step's rows.
  uint64_t* candidates;
  int64_t capacity;
  // Unless null, it gets each query's candidates, in any order. It may be in
  // pinned memory.
  Neighbor* results;
};

REMUL_HOST_DEVICE inline float RowFactor(Metric metric, float scale,
                                         float square) {
  return metric == Metric::kCosine ? scale / std::sqrt(square) : scale;
}

REMUL_HOST_DEVICE inline float RowOffset(Metric metric, float square) {
  return metric == Metric::kL2 ? square : 0;
}

REMUL_HOST_DEVICE inline bool HasTag(const SearchQuery& query,
                                     const int64_t* tags, int64_t tag) {
  if (tag < query.lowest_tag || tag > query.highest_tag) return false;
  if (query.tag_count == 0) return true;
  tags += query.first_tag;
  for (int count = query.tag_count; count > 1; count -= count / 2) {
    if (tags[count / 2] <= tag) tags += count / 2;
  }
  return *tags == tag;
}

// A candidate is a number that is larger the better it is.
REMUL_HOST_DEVICE inline uint64_t CandidateOf(float score, int64_t position) {
  const auto bits = static_cast<uint32_t>(ToBits(score + 0.0F));
  const uint32_t ordered = (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
  return uint64_t{ordered} << 32 | ~static_cast<uint32_t>(position);
}

REMUL_HOST_DEVICE inline float ScoreOf(uint64_t candidate) {
  const auto ordered = static_cast<uint32_t>(candidate >> 32);
  return FromBits<float>((ordered >> 31) != 0 ? ordered & 0x7fffffffU
                                              : ~ordered);
}

REMUL_HOST_DEVICE inline Neighbor NeighborOf(const SearchStep& step,
                                             uint64_t candidate) {
  const int64_t position = ~static_cast<uint32_t>(candidate);
  const SegmentRef& segment =
      *FindSegment(step.segments, step.segment_count, position);
  return {segment.infos[position - segment.begin].id, ScoreOf(candidate)};
}

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_SEARCH_OPERATIONS_H_
