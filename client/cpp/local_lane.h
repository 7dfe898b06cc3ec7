#ifndef REMUL_CLIENT_CPP_LOCAL_LANE_H_
#define REMUL_CLIENT_CPP_LOCAL_LANE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/grpc_connection.h"
#include "client/cpp/lane.h"
#include "client/cpp/regions.h"

namespace remul::internal {

// The lane that puts host arrays in shared memory. It has registered a first
// region by the time it is returned. Unless `instance` is empty, the server
// must be that one. `grpc` carries what does not fit a packet, and outlives the
// lane.
absl::StatusOr<std::shared_ptr<Lane>> OpenLocalLane(
    const std::string& socket, const std::string& instance,
    const Settings& settings, std::shared_ptr<SharedArrays> arrays,
    GrpcConnection& grpc, Deadline deadline);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_LOCAL_LANE_H_
