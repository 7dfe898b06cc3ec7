#ifndef REMUL_CLIENT_CPP_TRANSPORT_GRPC_TRANSFER_H_
#define REMUL_CLIENT_CPP_TRANSPORT_GRPC_TRANSFER_H_

#include <atomic>
#include <cstddef>
#include <string>
#include <vector>

#include "client/cpp/request/request.h"
#include "client/cpp/transport/grpc/connection.h"

namespace remul::internal {

// A request some of whose arrays travel outside its messages.
struct Transfer {
  // Where such an output is to go.
  struct Target {
    Request::Output* output;
    std::byte* host;
    Packing packing;
  };

  GrpcConnection& grpc;
  const v1::GetServerInfoResponse& server;
  Request& request;
  // Empty if it needs none.
  std::string lease;
  std::vector<const Request::Input*> inputs;
  std::vector<Target> targets;
  // Set once it may have written to a target.
  std::atomic<bool> touched = false;
};

// execute_stream.cc. Runs it as an ExecuteStream call, with a thread for each
// carrier.
absl::Status RunByCarriers(Transfer& transfer);

// uploads.cc. For a server without that method: uploads each input, makes the
// call, and reads each output.
absl::Status RunByUploads(Transfer& transfer);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_GRPC_TRANSFER_H_
