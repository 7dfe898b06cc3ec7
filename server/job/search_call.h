#ifndef REMUL_SERVER_JOB_SEARCH_CALL_H_
#define REMUL_SERVER_JOB_SEARCH_CALL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "server/backend/cpu/search_vectors.h"
#include "server/backend/search_operations.h"

namespace remul::server {

// The queries of one search, checked and encoded.
struct SearchQueries {
  int64_t count() const { return std::ssize(scales); }

  // One for each query. There is one or more.
  std::vector<QueryScale> scales;
  std::vector<std::byte> vectors;
  // Those that a row may have, sorted and all different. Empty allows any.
  std::vector<int64_t> tags;
};

// One search, on one shard of its index.
struct SearchCall {
  std::shared_ptr<const SearchQueries> queries;
  // As in SearchQuery. k is at most `rows`.
  uint64_t version = 0;
  int64_t rows = 0;
  int64_t k = 0;
  // The executor sets it. Once the job has succeeded, it has k for each query.
  std::shared_ptr<Neighbor> results;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_SEARCH_CALL_H_
