#ifndef REMUL_SERVER_SERVICE_DURABLE_INDEX_H_
#define REMUL_SERVER_SERVICE_DURABLE_INDEX_H_

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "server/service/durable/name_writer.h"
#include "server/service/index/table.h"

namespace remul::server {

// These commit the index of `swap`, whose table is up to date, as
// NameWriter::Commit does.
absl::Status CommitWholeIndex(NameWriter& names, const Caller& caller,
                              Swap& swap);
// It differs from the generation that is expected by these ids and rows. Only
// they are written, unless most of what the folder has is out of date.
absl::Status CommitIndexChange(NameWriter& names, const Caller& caller,
                               Swap& swap, std::span<const int64_t> removed,
                               std::span<const RowRun> added);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_DURABLE_INDEX_H_
