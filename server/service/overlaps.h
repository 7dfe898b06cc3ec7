#ifndef REMUL_SERVER_SERVICE_OVERLAPS_H_
#define REMUL_SERVER_SERVICE_OVERLAPS_H_

#include <span>

#include "absl/status/status.h"
#include "server/service/checked_op.h"

namespace remul::server {

// Refuses ops that would write to memory which they also read or write
// elsewhere.
absl::Status CheckOverlaps(std::span<const CheckedOp> ops);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_OVERLAPS_H_
