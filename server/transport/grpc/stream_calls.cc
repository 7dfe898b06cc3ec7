#include "server/transport/grpc/stream_calls.h"

#include <atomic>
#include <utility>

#include "common/status_macros.h"
#include "google/protobuf/io/coded_stream.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "server/transport/field_tag.h"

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

// A stream's network transfer of one chunk runs beside the device's copy of
// another. Whichever of the two ends last starts the next pair.
class Pair {
 public:
  void Start(int operations) { left_ = operations; }
  // True for the last to end.
  bool End() { return --left_ == 0; }

 private:
  std::atomic<int> left_ = 0;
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

// What a slice keeps alive.
struct SliceOwner {
  std::shared_ptr<void> in_use;
  HostMemory chunk;
};

// A ReadTensorResponse whose data stays where it is, and is kept alive.
grpc::ByteBuffer Serialize(HostMemory chunk, std::shared_ptr<void> in_use) {
  using google::protobuf::io::CodedOutputStream;
  uint8_t header[16];
  uint8_t* end = CodedOutputStream::WriteTagToArray(
      BytesTag(v1::ReadTensorResponse::kDataFieldNumber), header);
  end = CodedOutputStream::WriteVarint64ToArray(chunk.size, end);
  auto* owner = new SliceOwner{std::move(in_use), std::move(chunk)};
  const grpc::Slice slices[] = {
      {header, static_cast<size_t>(end - header)},
      {owner->chunk.data.get(), static_cast<size_t>(owner->chunk.size),
       [](void* memory) { delete static_cast<SliceOwner*>(memory); }, owner},
  };
  return {slices, std::size(slices)};
}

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
    if (sends) message_ = Serialize(std::exchange(chunk_, {}), in_use_);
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
