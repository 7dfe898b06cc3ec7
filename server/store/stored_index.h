#ifndef REMUL_SERVER_STORE_STORED_INDEX_H_
#define REMUL_SERVER_STORE_STORED_INDEX_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "server/backend/search_operations.h"
#include "server/store/stored_tensor.h"

namespace remul::server {

// The segments of an index that lie on one device. All but the last are full.
// Versions of the index share it until a segment comes or goes.
struct IndexShard {
  IndexFormat format;
  int device = 0;
  std::vector<SegmentRef> segments;
  // What those point into.
  std::vector<std::shared_ptr<StoredTensor>> memory;
};

// What the changes of an index work on, one at a time.
struct IndexTable;

// One version of an index. What it shows never changes.
struct StoredIndex {
  struct Part {
    std::shared_ptr<const IndexShard> shard;
    // The positions in use, with those of removed rows. One or more.
    int64_t rows;
  };

  IndexFormat format;
  // Counts changes and compactions; see RowInfo::removed.
  uint64_t version = 0;
  // How many ids it has.
  int64_t rows = 0;
  int64_t bytes = 0;
  std::vector<Part> parts;
  std::shared_ptr<IndexTable> table;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_STORED_INDEX_H_
