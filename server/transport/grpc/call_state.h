#ifndef REMUL_SERVER_TRANSPORT_GRPC_CALL_STATE_H_
#define REMUL_SERVER_TRANSPORT_GRPC_CALL_STATE_H_

#include <atomic>

#include "absl/status/status.h"
#include "grpcpp/server_context.h"
#include "server/service/service.h"
#include "server/transport/grpc/acceptor.h"

namespace remul::server {

// A call as it arrives.
struct IncomingCall {
  // Fills in `context`, and says whether the call may go on.
  absl::Status Begin(CallContext& context) const;
  // Logs its end, and adds its trailers.
  grpc::Status End(const CallContext& context,
                   const absl::Status& status) const;

  const char* method;
  grpc::ServerContextBase& rpc;
  Service& service;
  Acceptor& acceptor;
};

// A reactor that holds its call's context, relays cancellation to it, and
// deletes itself at the end.
template <typename Reactor>
class GrpcCall : public Reactor {
 public:
  explicit GrpcCall(const IncomingCall& incoming) : incoming_(incoming) {
    context_.caller.cancelled = &cancelled_;
  }

  // An error is due to End, and then nothing else.
  absl::Status Begin() { return incoming_.Begin(context_); }
  void End(const absl::Status& status) { this->Finish(Conclude(status)); }
  // Instead of End, for a call that finishes as it writes.
  grpc::Status Conclude(const absl::Status& status) {
    return incoming_.End(context_, status);
  }

  const CallContext& context() const { return context_; }
  Service& service() const { return incoming_.service; }

  void OnCancel() override { cancelled_ = true; }
  void OnDone() override { delete this; }

 private:
  const IncomingCall incoming_;
  std::atomic<bool> cancelled_ = false;
  CallContext context_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_GRPC_CALL_STATE_H_
