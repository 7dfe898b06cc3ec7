#ifndef REMUL_CLIENT_CPP_TRANSPORT_LOCAL_LANE_H_
#define REMUL_CLIENT_CPP_TRANSPORT_LOCAL_LANE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/transport/grpc/connection.h"
#include "client/cpp/transport/lane.h"
#include "client/cpp/transport/local/regions.h"

namespace remul::internal {

// The lane that puts host arrays in shared memory. It has registered a first
// region by the time it is returned. Unless `instance` is empty, the server
// must be that one. `grpc` carries what a packet or the pinned memory has no
// room for, and outlives the lane.
absl::StatusOr<std::shared_ptr<Lane>> OpenLocalLane(
    const std::string& socket, const std::string& instance,
    const std::string& token, std::shared_ptr<SharedArrays> arrays,
    GrpcConnection& grpc, Deadline deadline);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_LOCAL_LANE_H_
