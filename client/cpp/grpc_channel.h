#ifndef REMUL_CLIENT_CPP_GRPC_CHANNEL_H_
#define REMUL_CLIENT_CPP_GRPC_CHANNEL_H_

// What the sources that speak gRPC share.

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "client/cpp/backoff.h"
#include "client/cpp/deadline.h"
#include "client/cpp/settings.h"
#include "remul/v1/gemm_service.grpc.pb.h"

namespace remul::internal {

// The outcome of the call of `context`, with its retry delay.
inline absl::Status FromGrpc(const grpc::Status& status,
                             const grpc::ClientContext& context) {
  absl::Status result(static_cast<absl::StatusCode>(status.error_code()),
                      status.error_message());
  if (!absl::IsResourceExhausted(result)) return result;
  const auto& trailers = context.GetServerTrailingMetadata();
  if (const auto delay = trailers.find(kRetryKey); delay != trailers.end()) {
    result.SetPayload(kRetryKey,
                      absl::Cord(absl::string_view(delay->second.data(),
                                                   delay->second.size())));
  }
  return result;
}

inline gpr_timespec ToGrpc(Deadline deadline) {
  if (deadline == kNever) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  const std::chrono::nanoseconds left = deadline - SteadyClock::now();
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(left.count(), GPR_TIMESPAN));
}

// One TCP connection.
struct GrpcChannel {
  GrpcChannel(std::shared_ptr<grpc::Channel> made, const Settings& settings)
      : channel(std::move(made)),
        stub(channel),
        authorization(settings.token.empty() ? "" : "Bearer " + settings.token),
        retry(settings.options.retry) {}

  // Every call's context goes through this.
  void Prepare(grpc::ClientContext& context, Deadline deadline) const {
    context.set_deadline(ToGrpc(deadline));
    if (!authorization.empty())
      context.AddMetadata("authorization", authorization);
  }

  std::shared_ptr<grpc::Channel> channel;
  v1::GemmService::Stub stub;
  const std::string authorization;
  // A call that waits for its answer is tried again in place, since it may be
  // one step of a long transfer.
  const bool retry;
};

// Calls a unary method of the stub.
template <typename Method, typename In, typename Out>
absl::Status CallUnary(GrpcChannel& channel, Method method, const In& request,
                       Out* response, Deadline deadline) {
  return Insist(channel.retry, deadline, [&] {
    grpc::ClientContext context;
    channel.Prepare(context, deadline);
    return FromGrpc((channel.stub.*method)(&context, request, response),
                    context);
  });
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
