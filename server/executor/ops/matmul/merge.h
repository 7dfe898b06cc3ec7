#ifndef REMUL_SERVER_EXECUTOR_OPS_MATMUL_MERGE_H_
#define REMUL_SERVER_EXECUTOR_OPS_MATMUL_MERGE_H_

#include <optional>

#include "server/backend/device.h"
#include "server/executor/stages.h"
#include "server/job/join.h"

namespace remul::server {

// Products merge if they multiply a few rows by the same stored b, or failing
// that, if they are small and have the same shapes.
bool CanMergeProducts(const std::optional<Joinable>& first,
                      const std::optional<Joinable>& other, Track track,
                      const DeviceTraits& traits);

// The axis along which they are then joined.
int MergeAxis(const MatmulInputs& first);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_MATMUL_MERGE_H_
