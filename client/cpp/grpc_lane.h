#ifndef REMUL_CLIENT_CPP_GRPC_LANE_H_
#define REMUL_CLIENT_CPP_GRPC_LANE_H_

#include <memory>

#include "client/cpp/grpc_connection.h"
#include "client/cpp/lane.h"

namespace remul::internal {

// The lane that sends small host arrays inline and streams the others through
// unnamed tensors. `grpc` leads to `server`, and outlives the lane.
std::shared_ptr<Lane> MakeGrpcLane(GrpcConnection& grpc,
                                   v1::GetServerInfoResponse server);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_GRPC_LANE_H_
