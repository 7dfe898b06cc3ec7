#include "client/cpp/transport/grpc/carriers.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>
#include <utility>

#include "client/cpp/transport/grpc/channel.h"

namespace remul::internal {
namespace {

class BulkCarrier final : public Carrier {
 public:
  BulkCarrier(BulkConnections& owner, UniqueFd socket)
      : owner_(owner), socket_(std::move(socket)) {}
  ~BulkCarrier() override {
    if (finished_ && !cancelled_) {
      owner_.Keep(std::move(socket_));
    } else {
      // A forked child may have it open too.
      shutdown(socket_.get(), SHUT_RDWR);
    }
  }

  bool Begin(const std::string& ticket) override {
    return Send(std::as_bytes(std::span(ticket)));
  }
  bool Send(std::span<const std::byte> bytes) override {
    return SendAll(socket_, bytes);
  }
  bool Receive(std::span<std::byte> bytes) override {
    return ReceiveAll(socket_, bytes);
  }
  void Finish() override { finished_ = true; }
  void Cancel() override {
    cancelled_ = true;
    shutdown(socket_.get(), SHUT_RDWR);
  }

 private:
  BulkConnections& owner_;
  UniqueFd socket_;
  bool finished_ = false;
  std::atomic<bool> cancelled_ = false;
};

class GrpcCarrier final : public Carrier {
 public:
  GrpcCarrier(GrpcConnection& grpc, size_t channel, int64_t max_message_bytes,
              Deadline deadline)
      : grpc_(grpc),
        chunk_bytes_(ChunkBytes(max_message_bytes)),
        deadline_(deadline),
        stream_(*grpc.Channel(channel), "Carry", deadline) {}

  bool Begin(const std::string& ticket) override {
    v1::CarryRequest first;
    first.set_ticket(ticket);
    const grpc::Slice bytes(first.SerializeAsString());
    return stream_.Write({&bytes, 1});
  }

  bool Send(std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      if (chunk_ == nullptr) {
        auto taken = grpc_.staging()->Take(chunk_bytes_, deadline_);
        if (!taken.ok()) return false;
        chunk_ = *std::move(taken);
      }
      const size_t some = std::min<size_t>(bytes.size(), chunk_bytes_ - held_);
      std::memcpy(chunk_->data() + held_, bytes.data(), some);
      held_ += static_cast<int64_t>(some);
      bytes = bytes.subspan(some);
      if (held_ == chunk_bytes_ && !Flush()) return false;
    }
    return true;
  }

  bool Flush() override {
    if (held_ == 0) return true;
    return stream_.WriteData("", v1::CarryRequest::kDataFieldNumber,
                             grpc_.staging(), std::move(chunk_),
                             std::exchange(held_, 0));
  }

  bool Receive(std::span<std::byte> bytes) override {
    while (!bytes.empty()) {
      if (unread_ == 0 && !ReadMessage()) return false;
      const auto some =
          static_cast<int>(std::min<size_t>(bytes.size(), unread_));
      if (!input_->ReadRaw(bytes.data(), some)) return false;
      unread_ -= some;
      bytes = bytes.subspan(some);
    }
    return true;
  }

  // If the server lacks some of what was sent, the call says so.
  void Finish() override { stream_.Finish().IgnoreError(); }
  void Cancel() override { stream_.Cancel(); }

 private:
  bool ReadMessage() {
    input_.reset();
    reader_.reset();
    if (!stream_.Read(message_)) return false;
    input_.emplace(&reader_.emplace(&message_));
    return input_->ReadTag() == BytesTag(v1::CarryResponse::kDataFieldNumber) &&
           input_->ReadVarintSizeAsInt(&unread_);
  }

  GrpcConnection& grpc_;
  const int64_t chunk_bytes_;
  const Deadline deadline_;
  GrpcStream stream_;
  StagingPool::Loan chunk_;
  int64_t held_ = 0;
  grpc::ByteBuffer message_;
  std::optional<grpc::ProtoBufferReader> reader_;
  std::optional<google::protobuf::io::CodedInputStream> input_;
  int unread_ = 0;
};

}  // namespace

std::unique_ptr<Carrier> MakeBulkCarrier(BulkConnections& owner,
                                         UniqueFd socket) {
  if (!socket.valid()) return nullptr;
  return std::make_unique<BulkCarrier>(owner, std::move(socket));
}

std::unique_ptr<Carrier> MakeGrpcCarrier(GrpcConnection& grpc, size_t channel,
                                         int64_t max_message_bytes,
                                         Deadline deadline) {
  return std::make_unique<GrpcCarrier>(grpc, channel, max_message_bytes,
                                       deadline);
}

}  // namespace remul::internal
