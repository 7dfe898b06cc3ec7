#include "client/cpp/grpc_streams.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cpp/mutex.h"
#include "client/cpp/parallel.h"
#include "common/layout.h"

namespace remul::internal {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr uint32_t BytesTag(int field) {
  return WireFormatLite::MakeTag(field,
                                 WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
}

// A blocking call whose messages are raw bytes, which spares the copies that a
// generated message would make of its `data`.
class RawStream {
 public:
  RawStream(GrpcChannel& channel, const char* method, Deadline deadline) {
    channel.Prepare(context_, deadline);
    call_ =
        grpc::GenericStub(channel.channel)
            .PrepareCall(&context_,
                         absl::StrCat("/", v1::GemmService::service_full_name(),
                                      "/", method),
                         &queue_);
    call_->StartCall(this);
    queue_.Await();
  }

  bool Write(std::span<const grpc::Slice> message) {
    call_->Write(grpc::ByteBuffer(message.data(), message.size()), this);
    return queue_.Await();
  }
  void EndWrites() {
    call_->WritesDone(this);
    queue_.Await();
  }
  bool Read(grpc::ByteBuffer& message) {
    call_->Read(&message, this);
    return queue_.Await();
  }
  void Cancel() { context_.TryCancel(); }
  // Must be called. It skips the messages that are left.
  absl::Status Finish() {
    for (grpc::ByteBuffer rest; Read(rest);) {
    }
    grpc::Status status;
    call_->Finish(&status, this);
    queue_.Await();
    return FromGrpc(status, context_);
  }

 private:
  GrpcQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
};

// Lends buffers to gRPC, which may let go of one late and on any thread. That
// is also why the caller's own memory is never lent.
class ChunkPool : public std::enable_shared_from_this<ChunkPool> {
 public:
  // A slice of `bytes`, at most kChunkBytes, that `fill(data)` has written.
  template <typename Fill>
  grpc::Slice Make(int64_t bytes, const Fill& fill) {
    auto loan = std::make_unique<Loan>(Loan{shared_from_this(), Take()});
    std::byte* data = loan->buffer.get();
    fill(data);
    return {data, static_cast<size_t>(bytes), Return, loan.release()};
  }

 private:
  using Buffer = std::unique_ptr<std::byte[]>;
  struct Loan {
    std::shared_ptr<ChunkPool> pool;
    Buffer buffer;
  };

  Buffer Take() {
    const Lock lock(mutex_);
    if (idle_.empty())
      return std::make_unique_for_overwrite<std::byte[]>(kChunkBytes);
    Buffer buffer = std::move(idle_.back());
    idle_.pop_back();
    return buffer;
  }
  static void Return(void* lent) {
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(lent));
    ChunkPool& pool = *loan->pool;
    const Lock lock(pool.mutex_);
    pool.idle_.push_back(std::move(loan->buffer));
  }

  Mutex mutex_;
  std::vector<Buffer> idle_ ABSL_GUARDED_BY(mutex_);
};

// A WriteUploadRequest up to the first of its `bytes` of data.
std::string ChunkHeader(const std::string& upload, int64_t offset,
                        int64_t bytes) {
  v1::WriteUploadRequest message;
  message.set_upload(upload);
  message.set_offset(offset);
  uint8_t prefix[16];
  uint8_t* end = CodedOutputStream::WriteTagToArray(
      BytesTag(v1::WriteUploadRequest::kDataFieldNumber), prefix);
  end = CodedOutputStream::WriteVarint64ToArray(bytes, end);
  return message.SerializeAsString().append(prefix, end);
}

// Copies the data of a ReadTensorResponse to byte `at` of the array's dense
// form, and advances `at`. False if it is malformed or would pass `end`.
bool TakeChunk(grpc::ByteBuffer& message, std::byte* host,
               const Packing& packing, int64_t& at, int64_t end,
               std::vector<std::byte>& scratch) {
  grpc::ProtoBufferReader reader(&message);
  CodedInputStream input(&reader);
  while (const uint32_t tag = input.ReadTag()) {
    if (tag != BytesTag(v1::ReadTensorResponse::kDataFieldNumber)) {
      if (!WireFormatLite::SkipField(&input, tag)) return false;
      continue;
    }
    int bytes;
    if (!input.ReadVarintSizeAsInt(&bytes) || bytes > end - at ||
        bytes % packing.element_bytes() != 0)
      return false;
    if (packing.contiguous()) {
      if (!input.ReadRaw(host + at, bytes)) return false;
    } else {
      scratch.resize(bytes);
      if (!input.ReadRaw(scratch.data(), bytes)) return false;
      packing.UnpackRange(scratch.data(), at, at + bytes, host);
    }
    at += bytes;
  }
  return true;
}

// Runs `stream(index, failed)` for each channel, and returns the first error.
// `failed` turns true once any of them has returned one.
template <typename Stream>
absl::Status OnEach(GrpcChannels channels, const Stream& stream) {
  std::atomic<bool> failed = false;
  absl::Status first;
  InParallel(static_cast<int>(channels.size()), [&](int index) {
    absl::Status status = stream(index, failed);
    if (!status.ok() && !failed.exchange(true)) first = std::move(status);
  });
  return first;
}

}  // namespace

absl::Status WriteChunks(GrpcChannels channels, const std::string& upload,
                         const std::byte* host, const Packing& packing,
                         int64_t chunk_bytes, Deadline deadline) {
  std::atomic<int64_t> next = 0;
  return OnEach(channels, [&](int index, const std::atomic<bool>& failed) {
    GrpcChannel& channel = *channels[index];
    const auto pool = std::make_shared<ChunkPool>();
    // A stream that is refused has written none of the chunks that it took.
    std::vector<int64_t> taken;
    return Insist(channel.retry, deadline, [&] {
      RawStream stream(channel, "WriteUpload", deadline);
      for (size_t i = 0; !failed; ++i) {
        if (i == taken.size()) taken.push_back(next.fetch_add(chunk_bytes));
        const int64_t begin = taken[i];
        const int64_t end = std::min(begin + chunk_bytes, packing.bytes());
        if (begin >= end) break;
        const grpc::Slice message[] = {
            ChunkHeader(upload, begin, end - begin),
            pool->Make(end - begin, [&](std::byte* chunk) {
              packing.PackRange(host, begin, end, chunk);
            })};
        if (!stream.Write(message)) break;
      }
      stream.EndWrites();
      return stream.Finish();
    });
  });
}

absl::Status ReadChunks(GrpcChannels channels, const std::string& handle,
                        int64_t offset, std::byte* host, const Packing& packing,
                        Deadline deadline, bool& touched) {
  const int64_t share =
      RoundUp(CeilDiv(packing.bytes(), std::ssize(channels)), kChunkBytes);
  std::atomic<bool> received = false;
  absl::Status result = OnEach(channels, [&](int index,
                                             const std::atomic<bool>& failed) {
    GrpcChannel& channel = *channels[index];
    int64_t at = index * share;
    const int64_t end = std::min(at + share, packing.bytes());
    return Insist(channel.retry, deadline, [&] {
      if (at >= end || failed) return absl::OkStatus();
      v1::ReadTensorRequest request;
      request.mutable_tensor()->set_handle(handle);
      request.set_offset(offset + at);
      request.set_length(end - at);
      RawStream stream(channel, "ReadTensor", deadline);
      const grpc::Slice message[] = {request.SerializeAsString()};
      stream.Write(message);
      stream.EndWrites();

      std::vector<std::byte> scratch;
      bool sound = true;
      for (grpc::ByteBuffer chunk; sound && !failed && stream.Read(chunk);) {
        received = true;
        sound = TakeChunk(chunk, host, packing, at, end, scratch);
      }
      if (!sound || failed) stream.Cancel();
      absl::Status status = stream.Finish();
      if (!sound || (status.ok() && at != end))
        return absl::InternalError("the server sent a range of another size");
      return status;
    });
  });
  touched |= received;
  return result;
}

}  // namespace remul::internal
