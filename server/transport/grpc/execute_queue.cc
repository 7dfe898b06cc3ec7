#include "server/transport/grpc/execute_queue.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "common/cores.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "server/transport/grpc/call_state.h"

namespace remul::server {
namespace {

// gRPC holds back the calls for which none is ready.
constexpr int kReadyCalls = 64;
constexpr size_t kLongRequestBytes = 64 * kKiB;

}  // namespace

// It is made before it arrives, and deletes itself.
class ExecuteQueue::Call {
 public:
  explicit Call(ExecuteQueue& owner) : owner_(owner) {
    context_.caller.cancelled = &cancelled_;
    rpc_.AsyncNotifyWhenDone(&closed_);
    grpc::ServerCompletionQueue* const queue = owner.queue_.get();
    owner.methods_.RequestExecute(&rpc_, &bytes_, &writer_, queue, queue,
                                  &arrived_);
  }

  // Takes what the queue has given out.
  static void Handle(void* tag, bool ok) {
    const auto [call, handler] = *static_cast<Event*>(tag);
    (call->*handler)(ok);
  }

 private:
  struct Event {
    Call* call;
    void (Call::*handler)(bool ok);
  };

  void OnArrived(bool ok) {
    // The server is shutting down, and neither other event will come.
    if (!ok) {
      delete this;
      return;
    }
    new Call(owner_);
    if (const absl::Status refusal = incoming_.Begin(context_); !refusal.ok())
      return End(refusal);
    if (bytes_.Length() < kLongRequestBytes) return Execute();
    owner_.pool_.Post([this] { Execute(); });
  }

  void Execute() {
    if (!grpc::SerializationTraits<v1::ExecuteRequest>::Deserialize(&bytes_,
                                                                    &request_)
             .ok())
      return End(absl::InvalidArgumentError(
          "request is not a remul.v1.ExecuteRequest"));
    owner_.service_.Execute(
        context_, request_, response_,
        [this](const absl::Status& status) { End(status); });
  }

  void End(const absl::Status& status) {
    grpc::ByteBuffer reply;
    grpc::Status outcome = incoming_.End(context_, status);
    if (bool owned = false; outcome.ok())
      outcome = grpc::SerializationTraits<v1::ExecuteResponse>::Serialize(
          response_, &reply, &owned);
    writer_.Finish(reply, outcome, &sent_);
  }

  void OnClosed(bool ok) {
    cancelled_ = rpc_.IsCancelled();
    Release(ok);
  }

  void Release(bool /*ok*/) {
    if (--events_left_ == 0) delete this;
  }

  ExecuteQueue& owner_;
  Event arrived_{this, &Call::OnArrived};
  Event closed_{this, &Call::OnClosed};
  Event sent_{this, &Call::Release};
  // The last two.
  int events_left_ = 2;

  grpc::ServerContext rpc_;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer_{&rpc_};
  const IncomingCall incoming_{"Execute", rpc_, owner_.service_,
                               owner_.acceptor_};
  grpc::ByteBuffer bytes_;
  v1::ExecuteRequest request_;
  v1::ExecuteResponse response_;
  std::atomic<bool> cancelled_ = false;
  CallContext context_;
};

ExecuteQueue::ExecuteQueue(std::unique_ptr<grpc::ServerCompletionQueue> queue,
                           Methods& methods, Service& service,
                           Acceptor& acceptor)
    : queue_(std::move(queue)),
      methods_(methods),
      service_(service),
      acceptor_(acceptor),
      pool_(std::clamp(UsableCores() / 2, 2, 8)) {
  for (int i = 0; i < kReadyCalls; ++i) new Call(*this);
  thread_ = std::jthread([this] { Serve(); });
}

ExecuteQueue::~ExecuteQueue() { queue_->Shutdown(); }

void ExecuteQueue::Serve() {
  const Clock::duration patience = service_.spin_time();
  for (Time active;;) {
    void* tag = nullptr;
    bool ok = false;
    const auto outcome = queue_->AsyncNext(
        &tag, &ok,
        Clock::now() - active < patience ? gpr_inf_past(GPR_CLOCK_MONOTONIC)
                                         : gpr_inf_future(GPR_CLOCK_MONOTONIC));
    if (outcome == grpc::CompletionQueue::SHUTDOWN) return;
    if (outcome == grpc::CompletionQueue::TIMEOUT) continue;
    Call::Handle(tag, ok);
    active = Clock::now();
  }
}

}  // namespace remul::server
