#ifndef REMUL_SERVER_SERVICE_INDEX_TABLE_H_
#define REMUL_SERVER_SERVICE_INDEX_TABLE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/job/task.h"
#include "server/store/store.h"
#include "server/store/stored_index.h"

namespace remul::server {

// Rows of an index on one device. They are only ever appended.
struct Segment {
  int64_t capacity() const { return vectors->layout().shape()[0]; }
  int64_t size() const { return std::ssize(rows); }
  int device() const { return vectors->home(); }

  // The first `cols` elements of some of its vectors.
  View Vectors(Range range, int64_t cols) const;
  // Some of its RowInfos as rows of i64, and only their `removed`.
  View Infos(Range range) const;
  View Removals(Range range) const;

  std::shared_ptr<StoredTensor> vectors;
  std::shared_ptr<StoredTensor> infos;
  // The host's copy of `infos`.
  std::vector<RowInfo> rows;
  // How many of those have been removed, and how many the last version has.
  int64_t removed = 0;
  int64_t kept = 0;
};

struct RowPlace {
  auto operator<=>(const RowPlace&) const = default;
  RowInfo& info() const { return segment->rows[row]; }

  Segment* segment;
  int64_t row;
};

// What the host knows of an index's latest version. No search reads it, and the
// other calls take turns.
struct IndexTable {
  // All but the last are full.
  std::vector<std::unique_ptr<Segment>> segments;
  // By id.
  absl::flat_hash_map<int64_t, RowPlace> places;
  // Rows that a failed change may have marked as removed on their device.
  std::vector<RowPlace> stale;
  // What reading its parts in the data folder costs, in bytes.
  int64_t logged_bytes = 0;
  // Against --max-tensors, as each of its segments is twice.
  Budget::Reservation counted;
};

// Some rows of one segment.
struct RowRun {
  const Segment* segment;
  Range rows;
};

// Covers sorted `places` with runs that pass over at most `gap` rows at a time.
std::vector<RowRun> RunsOver(std::span<const RowPlace> places, int64_t gap);

// An index without rows.
absl::StatusOr<std::shared_ptr<const StoredIndex>> NewIndex(
    const IndexFormat& format, Store& store, Tenant tenant);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_INDEX_TABLE_H_
