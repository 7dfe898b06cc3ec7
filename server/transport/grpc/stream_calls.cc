#include "server/transport/grpc/stream_calls.h"

#include <atomic>
#include <utility>

#include "common/status_macros.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "server/transport/grpc/data_message.h"

namespace remul::server {
namespace {

class LeaseCall final
    : public GrpcCall<grpc::ServerWriteReactor<v1::OpenLeaseResponse>> {
 public:
  LeaseCall(const IncomingCall& incoming, const v1::OpenLeaseRequest& request)
      : GrpcCall(incoming) {
    absl::Status status = Begin();
    if (status.ok())
      status = service().OpenLease(context(), request, response_);
    if (status.ok()) {
      StartWrite(&response_);
    } else {
      End(status);
    }
  }

  void OnCancel() noexcept override {
    if (response_.lease().empty()) return;
    service().DetachLease(response_.lease());
    // That is how this call usually ends.
    End(absl::OkStatus());
  }

 private:
  v1::OpenLeaseResponse response_;
};

// Two things that run side by side, such as the network's transfer of one chunk
// and the device's copy of another. Whichever ends last goes on.
class Pair {
 public:
  void Start(int operations) { left_ = operations; }
  // True for the last to end.
  bool End() { return --left_ == 0; }

 private:
  std::atomic<int> left_ = 0;
};

class ExecuteCall final
    : public GrpcCall<grpc::ServerWriteReactor<v1::ExecuteStreamResponse>> {
 public:
  ExecuteCall(const IncomingCall& incoming,
              const v1::ExecuteStreamRequest& request, bool bulk)
      : GrpcCall(incoming) {
    // The tickets are written while the call runs.
    pair_.Start(2);
    absl::Status refusal = Begin();
    if (refusal.ok()) {
      refusal = service().ExecuteStream(
          context(), request, *first_.mutable_tickets(),
          *last_.mutable_execute(), [this](absl::Status status) {
            status_ = std::move(status);
            if (pair_.End()) Answer();
          });
    }
    if (!refusal.ok()) {
      End(refusal);
      return;
    }
    first_.mutable_tickets()->set_bulk(bulk);
    StartWrite(&first_);
  }

  void OnWriteDone(bool /*ok*/) noexcept override {
    if (pair_.End()) Answer();
  }

 private:
  void Answer() {
    if (!status_.ok()) return End(status_);
    StartWriteAndFinish(&last_, {}, Conclude(status_));
  }

  v1::ExecuteStreamResponse first_;
  v1::ExecuteStreamResponse last_;
  Pair pair_;
  absl::Status status_;
};

class WriteCall final
    : public GrpcCall<grpc::ServerReadReactor<v1::WriteUploadRequest>> {
 public:
  explicit WriteCall(const IncomingCall& incoming) : GrpcCall(incoming) {
    written_ = Begin();
    if (written_.ok()) written_ = service().BeginStream(context());
    if (!written_.ok()) {
      End(written_);
      return;
    }
    pair_.Start(1);
    StartRead(&chunk_);
  }

  void OnReadDone(bool ok) noexcept override {
    received_ = ok;
    if (pair_.End()) Continue();
  }

 private:
  void Continue() {
    if (!written_.ok() || !received_) return End(written_);
    pair_.Start(2);
    service().WriteChunk(context(), chunk_, [this](absl::Status status) {
      written_ = std::move(status);
      if (pair_.End()) Continue();
    });
    StartRead(&chunk_);
  }

  v1::WriteUploadRequest chunk_;
  Pair pair_;
  bool received_ = false;
  absl::Status written_;
};

class ReadCall final
    : public GrpcCall<grpc::ServerWriteReactor<grpc::ByteBuffer>> {
 public:
  ReadCall(const IncomingCall& incoming, grpc::ByteBuffer bytes,
           std::shared_ptr<void> in_use)
      : GrpcCall(incoming), in_use_(std::move(in_use)) {
    fetched_ = Open(bytes);
    Continue();
  }

  void OnWriteDone(bool ok) noexcept override {
    sent_ = ok;
    if (pair_.End()) Continue();
  }

 private:
  absl::Status Open(grpc::ByteBuffer& bytes) {
    REMUL_RETURN_IF_ERROR(Begin());
    v1::ReadTensorRequest request;
    if (!grpc::SerializationTraits<v1::ReadTensorRequest>::Deserialize(&bytes,
                                                                       &request)
             .ok())
      return absl::InvalidArgumentError("request is not a ReadTensorRequest");
    REMUL_ASSIGN_OR_RETURN(reading_, service().BeginRead(context(), request));
    return absl::OkStatus();
  }

  void Continue() {
    const bool sends = chunk_.size > 0;
    const bool fetches = reading_.left.size > 0;
    if (!sent_ || !fetched_.ok() || (!sends && !fetches)) {
      reading_ = {};
      return End(sent_ ? fetched_
                       : absl::CancelledError("the call was cancelled"));
    }
    pair_.Start(sends && fetches ? 2 : 1);
    if (sends) {
      message_ = DataMessage(v1::ReadTensorResponse::kDataFieldNumber,
                             {&chunk_, 1}, in_use_);
      chunk_ = {};
    }
    if (fetches) {
      service().ReadChunk(context(), reading_, chunk_,
                          [this](absl::Status status) {
                            fetched_ = std::move(status);
                            if (pair_.End()) Continue();
                          });
    }
    if (sends) StartWrite(&message_);
  }

  const std::shared_ptr<void> in_use_;
  Service::Reading reading_;
  HostMemory chunk_;
  grpc::ByteBuffer message_;
  Pair pair_;
  bool sent_ = true;
  absl::Status fetched_;
};

}  // namespace

grpc::ServerWriteReactor<v1::OpenLeaseResponse>* StartOpenLease(
    const IncomingCall& incoming, const v1::OpenLeaseRequest& request) {
  return new LeaseCall(incoming, request);
}

grpc::ServerWriteReactor<v1::ExecuteStreamResponse>* StartExecuteStream(
    const IncomingCall& incoming, const v1::ExecuteStreamRequest& request,
    bool bulk) {
  return new ExecuteCall(incoming, request, bulk);
}

grpc::ServerReadReactor<v1::WriteUploadRequest>* StartWriteUpload(
    const IncomingCall& incoming) {
  return new WriteCall(incoming);
}

grpc::ServerWriteReactor<grpc::ByteBuffer>* StartReadTensor(
    const IncomingCall& incoming, const grpc::ByteBuffer& request,
    std::shared_ptr<void> in_use) {
  return new ReadCall(incoming, request, std::move(in_use));
}

}  // namespace remul::server
