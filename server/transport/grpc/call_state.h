#ifndef REMUL_SERVER_TRANSPORT_GRPC_CALL_STATE_H_
#define REMUL_SERVER_TRANSPORT_GRPC_CALL_STATE_H_

#include <atomic>
#include <chrono>
#include <string>

#include "absl/status/status.h"
#include "grpcpp/server_context.h"
#include "server/service/call.h"

namespace remul::server {

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message())};
}

// A reactor that holds its call's context, relays cancellation to it, and
// deletes itself at the end.
template <typename Reactor>
class GrpcCall : public Reactor {
 public:
  GrpcCall(const grpc::CallbackServerContext& grpc_context,
           int64_t max_response_bytes)
      : context_{.max_response_bytes = max_response_bytes} {
    context_.caller.cancelled = &cancelled_;
    const auto left =
        grpc_context.deadline() - std::chrono::system_clock::now();
    if (left < std::chrono::years(1))
      context_.caller.deadline = Clock::now() + left;
  }

  const CallContext& context() const { return context_; }

  void OnCancel() override { cancelled_ = true; }
  void OnDone() override { delete this; }

 private:
  std::atomic<bool> cancelled_ = false;
  CallContext context_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_GRPC_CALL_STATE_H_
