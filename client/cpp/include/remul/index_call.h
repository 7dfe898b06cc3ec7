#ifndef REMUL_INDEX_CALL_H_
#define REMUL_INDEX_CALL_H_

// The options and results of an index's calls.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "remul/call.h"
#include "remul/index_info.h"

namespace remul {

struct IndexOptions {
  Metric metric = Metric::kDot;
  // How vectors are kept: f32, f16, bf16, or i8 with a scale for each.
  DType dtype = DType::kF32;
  // True gives the index that the name holds, if that is of the same kind. A
  // name that is in use is otherwise FAILED_PRECONDITION.
  bool exist_ok = false;
  // These three are as in PutOptions.
  absl::Duration ttl = absl::InfiniteDuration();
  bool durable = true;
  absl::Duration timeout = kNoTimeout;
};

struct ChangeOptions {
  // The generation that the name must hold, else FAILED_PRECONDITION.
  std::optional<uint64_t> if_generation;
  absl::Duration timeout = kNoTimeout;
};

// It borrows what its spans refer to.
struct UpsertOptions {
  // One for each id. Default: 0.
  std::span<const int64_t> tags;
  // Ids to remove first, in the same change.
  std::span<const int64_t> remove;
  // As in ChangeOptions.
  std::optional<uint64_t> if_generation;
  absl::Duration timeout = kNoTimeout;
};

struct SearchOptions {
  // The values that a row's tag may have. Default: any.
  std::optional<std::vector<int64_t>> tags;
  // These receive the results in place of new arrays.
  std::optional<MutableView> scores;
  std::optional<MutableView> ids;
  absl::Duration timeout = kNoTimeout;
};

struct SearchResult {
  // [n, k] of f32 and of i64, best first. Places that cannot be filled have the
  // id -1. One that was given as an option holds no elements.
  Array scores;
  Array ids;
  CallReport report;
};

struct FetchResult {
  // [n, dim] of f32, rounded as the index keeps them; and [n] of i64.
  Array vectors;
  Array tags;
};

}  // namespace remul

#endif  // REMUL_INDEX_CALL_H_
