#ifndef REMUL_SERVER_EXECUTOR_MOVE_H_
#define REMUL_SERVER_EXECUTOR_MOVE_H_

#include "absl/status/status.h"
#include "server/backend/device.h"
#include "server/core/matrix_batch.h"

namespace remul::server {

// Queues a copy between blocks of one size, by a copy engine where that is
// quicker and else by a launch. Either one of the two may be a stack, or they
// may widen fp8 to f16.
absl::Status Move(Device& device, Stream stream, const MatrixBatch& from,
                  const MatrixBatch& to);

// Queues the zeroing of a block, which may be empty.
absl::Status Zero(Device& device, Stream stream, const MatrixBatch& matrices);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_MOVE_H_
