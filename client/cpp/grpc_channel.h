#ifndef REMUL_CLIENT_CPP_GRPC_CHANNEL_H_
#define REMUL_CLIENT_CPP_GRPC_CHANNEL_H_

// What the sources that speak gRPC share.

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "client/cpp/deadline.h"
#include "remul/v1/gemm_service.grpc.pb.h"

namespace remul::internal {

// One TCP connection.
struct GrpcChannel {
  explicit GrpcChannel(std::shared_ptr<grpc::Channel> made)
      : channel(std::move(made)), stub(channel) {}

  std::shared_ptr<grpc::Channel> channel;
  v1::GemmService::Stub stub;
};

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()),
          status.error_message()};
}

inline gpr_timespec ToGrpc(Deadline deadline) {
  if (deadline == kNever) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  const std::chrono::nanoseconds left = deadline - SteadyClock::now();
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(left.count(), GPR_TIMESPAN));
}

// Calls a unary method of the stub.
template <typename Method, typename In, typename Out>
absl::Status CallUnary(GrpcChannel& channel, Method method, const In& request,
                       Out* response, Deadline deadline) {
  grpc::ClientContext context;
  context.set_deadline(ToGrpc(deadline));
  return FromGrpc((channel.stub.*method)(&context, request, response));
}

// A completion queue that is drained when it ends.
class GrpcQueue : public grpc::CompletionQueue {
 public:
  ~GrpcQueue() override {
    Shutdown();
    void* tag;
    for (bool ok; Next(&tag, &ok);) {
    }
  }

  // Whether the one operation in progress has ended. It does not wait.
  bool HasEnded() {
    void* tag;
    bool ok;
    return AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC)) == GOT_EVENT;
  }

  // Waits for the one operation in progress, and tells whether it succeeded.
  bool Await() {
    void* tag;
    bool ok;
    return Next(&tag, &ok) && ok;
  }
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_GRPC_CHANNEL_H_
