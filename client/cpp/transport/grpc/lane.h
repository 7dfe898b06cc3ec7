#ifndef REMUL_CLIENT_CPP_TRANSPORT_GRPC_LANE_H_
#define REMUL_CLIENT_CPP_TRANSPORT_GRPC_LANE_H_

#include <memory>
#include <string>

#include "client/cpp/transport/grpc/connection.h"
#include "client/cpp/transport/lane.h"

namespace remul::internal {

// The lane that sends small host arrays inline and streams the others through
// unnamed tensors. `grpc` leads to `server`, and outlives the lane. Unless
// it is empty, `lease` is used in place of the connection's own.
std::shared_ptr<Lane> MakeGrpcLane(GrpcConnection& grpc,
                                   v1::GetServerInfoResponse server,
                                   std::string lease = "");

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_GRPC_LANE_H_
