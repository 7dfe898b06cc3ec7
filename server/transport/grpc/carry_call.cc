#include "server/transport/grpc/carry_call.h"

#include <algorithm>
#include <utility>

#include "google/protobuf/io/coded_stream.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "server/transport/field_tag.h"
#include "server/transport/grpc/data_message.h"

namespace remul::server {
namespace {

// Gives `carrier` the data of a CarryRequest. False if that has anything else,
// or more than was asked for.
bool Deliver(grpc::ByteBuffer& message, Carrier& carrier) {
  if (message.Length() == 0) return true;
  grpc::ProtoBufferReader reader(&message);
  google::protobuf::io::CodedInputStream input(&reader);
  int left = 0;
  if (input.ReadTag() != BytesTag(v1::CarryRequest::kDataFieldNumber) ||
      !input.ReadVarintSizeAsInt(&left) ||
      !std::cmp_equal(int64_t{left} + input.CurrentPosition(),
                      message.Length()))
    return false;
  while (left > 0) {
    const HostMemory room = carrier.Expected();
    const auto some = static_cast<int>(std::min<int64_t>(left, room.size));
    if (some == 0 || !input.ReadRaw(room.data.get(), some)) return false;
    carrier.Received(some);
    left -= some;
  }
  return true;
}

class CarryCall final
    : public GrpcCall<
          grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>> {
 public:
  CarryCall(const IncomingCall& incoming, std::shared_ptr<void> in_use)
      : GrpcCall(incoming), rpc_(incoming.rpc), in_use_(std::move(in_use)) {
    if (const absl::Status refusal = Begin(); refusal.ok()) {
      StartRead(&received_);
    } else {
      End(refusal);
    }
  }

  void OnReadDone(bool ok) noexcept override {
    if (carrier_ == nullptr) {
      if (const absl::Status refusal = Attach(ok); !refusal.ok())
        return End(refusal);
    } else if (ok ? !Deliver(received_, *carrier_)
                  : rpc_.IsCancelled() || !carrier_->HasAllInput()) {
      carrier_->Break();
    }
    Continue(/*reads=*/ok);
  }

  void OnWriteDone(bool ok) noexcept override {
    sent_.Clear();
    ok ? carrier_->Sent(/*all=*/true) : carrier_->Break();
    {
      absl::MutexLock lock(&mutex_);
      writing_ = false;
    }
    Continue(/*reads=*/false);
  }

  void OnDone() override {
    if (carrier_ != nullptr) carrier_->Detach();
    GrpcCall::OnDone();
  }

 private:
  absl::Status Attach(bool received) {
    v1::CarryRequest first;
    if (!received ||
        !grpc::SerializationTraits<v1::CarryRequest>::Deserialize(&received_,
                                                                  &first)
             .ok() ||
        !first.data().empty()) {
      return absl::InvalidArgumentError(
          "the first message must have a ticket, and no data");
    }
    carrier_ =
        service().tickets().Find(first.ticket(), context().caller.tenant);
    if (carrier_ != nullptr &&
        carrier_->Attach([this] { Continue(/*reads=*/false); }))
      return absl::OkStatus();
    carrier_ = nullptr;
    return absl::NotFoundError(
        "ticket is unknown; it has been used, or its call has ended");
  }

  // Starts whatever is due. On any thread.
  void Continue(bool reads) ABSL_LOCKS_EXCLUDED(mutex_) {
    absl::MutexLock lock(&mutex_);
    if (ended_) return;
    const Carrier::State state = carrier_->state();
    if (state == Carrier::State::kOpen) {
      if (reads) StartRead(&received_);
      if (writing_) return;
      const std::vector<HostMemory> frame = carrier_->TakeOutgoing();
      if (frame.empty()) return;
      writing_ = true;
      sent_ = DataMessage(v1::CarryResponse::kDataFieldNumber, frame, in_use_);
      StartWrite(&sent_);
    } else if (!writing_) {
      ended_ = true;
      End(state == Carrier::State::kFinished
              ? absl::OkStatus()
              : absl::AbortedError("the call has failed, or was sent bytes "
                                   "that it had not asked for"));
    } else if (state == Carrier::State::kBroken) {
      // The caller may never read what is being written.
      rpc_.TryCancel();
    }
  }

  grpc::ServerContextBase& rpc_;
  const std::shared_ptr<void> in_use_;
  std::shared_ptr<Carrier> carrier_;
  grpc::ByteBuffer received_;
  grpc::ByteBuffer sent_;
  absl::Mutex mutex_;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* StartCarry(
    const IncomingCall& incoming, std::shared_ptr<void> in_use) {
  return new CarryCall(incoming, std::move(in_use));
}

}  // namespace remul::server
