#ifndef REMUL_SERVER_SERVICE_INDEX_SEGMENTS_H_
#define REMUL_SERVER_SERVICE_INDEX_SEGMENTS_H_

// Where an index's new segments go, and how large they are.

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "server/service/index/table.h"
#include "server/store/store.h"

namespace remul::server {

// Device memory for each row.
inline int64_t RowBytes(const IndexFormat& format) {
  return format.pitch() + int64_t{sizeof(RowInfo)};
}

// How many more rows fit, and still leave room to compact a segment.
int64_t RoomInRows(const Store& store, Tenant tenant, const StoredIndex& index);

// An empty segment for some or all of `expected` rows, on the device that has
// least of the index and still has room.
absl::StatusOr<std::unique_ptr<Segment>> NewSegment(Store& store, Tenant tenant,
                                                    const StoredIndex& index,
                                                    int64_t expected);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_INDEX_SEGMENTS_H_
