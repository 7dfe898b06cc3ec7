#ifndef REMUL_SERVER_SERVICE_INDEX_COMPACTION_H_
#define REMUL_SERVER_SERVICE_INDEX_COMPACTION_H_

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/service/durable/copier.h"
#include "server/store/store.h"

namespace remul::server {

// Frees the memory of an index's removed rows, by moving the other rows of
// their segment to the end. Each segment makes a version with the same rows.
struct Compactor {
  // Takes the segments of which over a quarter is removed. What it cannot do
  // now is left for the next call.
  void Tidy() const;
  // Takes any segment that helps, until `rows` more fit.
  absl::Status MakeRoom(int64_t rows) const;

  Store& store;
  Copier& copier;
  Tenant tenant;
  // The latest version, which this keeps up.
  std::shared_ptr<const StoredIndex>& index;
  // Is given the next before that. False takes it back, and stops.
  absl::FunctionRef<bool(const std::shared_ptr<const StoredIndex>&)> publish;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_INDEX_COMPACTION_H_
