#include "client/cpp/transport/grpc/streams.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "client/cpp/base/backoff.h"
#include "client/cpp/base/threads.h"
#include "client/cpp/transport/grpc/channel.h"
#include "common/layout.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

// Lends `block` to gRPC, which may let go of it late and on any thread. That is
// also why the caller's own memory is never lent.
grpc::Slice Lend(std::shared_ptr<StagingPool> pool, StagingPool::Loan block,
                 size_t bytes) {
  struct Lent {
    std::shared_ptr<StagingPool> pool;
    StagingPool::Loan block;
  };
  std::byte* const data = block->data();
  return {data, bytes, [](void* lent) { delete static_cast<Lent*>(lent); },
          new Lent{std::move(pool), std::move(block)}};
}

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
  int bytes;
  if (input.ReadTag() != BytesTag(v1::ReadTensorResponse::kDataFieldNumber) ||
      !input.ReadVarintSizeAsInt(&bytes) || bytes > end - at ||
      bytes % packing.element_bytes() != 0)
    return false;
  const int64_t begin = std::exchange(at, at + bytes);
  if (packing.contiguous()) return input.ReadRaw(host + begin, bytes);
  scratch.resize(bytes);
  if (!input.ReadRaw(scratch.data(), bytes)) return false;
  packing.UnpackRange(scratch.data(), begin, at, host);
  return true;
}

int StreamsFor(const GrpcConnection& grpc, const Packing& packing) {
  return static_cast<int>(std::min<int64_t>(
      grpc.options().connections, CeilDiv(packing.bytes(), kChunkBytes)));
}

// Runs `stream(index, channel, failed)` on `count` channels, and returns the
// first error. `failed` turns true once any of them has returned one.
template <typename Stream>
absl::Status OnEach(GrpcConnection& grpc, int count, const Stream& stream) {
  std::atomic<bool> failed = false;
  absl::Status first;
  InParallel(count, [&](int index) {
    absl::Status status = stream(index, *grpc.Channel(index), failed);
    if (!status.ok() && !failed.exchange(true)) first = std::move(status);
  });
  if (absl::IsUnavailable(first)) grpc.HangUp(1);
  return first;
}

}  // namespace

absl::Status WriteChunks(GrpcConnection& grpc, const std::string& upload,
                         const std::byte* host, const Packing& packing,
                         int64_t max_message_bytes, Deadline deadline) {
  const int64_t chunk_bytes = std::clamp<int64_t>(
      (max_message_bytes / 256 - 1) * 256, 256, kChunkBytes);
  std::atomic<int64_t> next = 0;
  const auto write = [&](int, const GrpcChannel& channel,
                         const std::atomic<bool>& failed) {
    // A stream that is refused has written none of the chunks that it took.
    std::vector<int64_t> taken;
    return CallWithRetries(
        grpc.options().retry, deadline, [&]() -> absl::Status {
          GrpcStream stream(channel, "WriteUpload", deadline);
          for (size_t i = 0; !failed; ++i) {
            if (i == taken.size()) taken.push_back(next.fetch_add(chunk_bytes));
            const int64_t begin = taken[i];
            const int64_t end = std::min(begin + chunk_bytes, packing.bytes());
            if (begin >= end) break;
            REMUL_ASSIGN_OR_RETURN(StagingPool::Loan chunk,
                                   grpc.staging()->Take(chunk_bytes, deadline));
            packing.PackRange(host, begin, end, chunk->data());
            const grpc::Slice message[] = {
                ChunkHeader(upload, begin, end - begin),
                Lend(grpc.staging(), std::move(chunk), end - begin)};
            if (!stream.Write(message)) break;
          }
          stream.EndWrites();
          return stream.Finish();
        });
  };
  return OnEach(grpc, StreamsFor(grpc, packing), write);
}

absl::Status ReadChunks(GrpcConnection& grpc, const std::string& handle,
                        int64_t offset, std::byte* host, const Packing& packing,
                        Deadline deadline, bool& touched) {
  const int streams = StreamsFor(grpc, packing);
  const int64_t share = RoundUp(CeilDiv(packing.bytes(), streams), kChunkBytes);
  std::atomic<bool> received = false;
  const auto read = [&](int index, const GrpcChannel& channel,
                        const std::atomic<bool>& failed) {
    int64_t at = index * share;
    const int64_t end = std::min(at + share, packing.bytes());
    return CallWithRetries(grpc.options().retry, deadline, [&] {
      if (at >= end || failed) return absl::OkStatus();
      v1::ReadTensorRequest request;
      request.mutable_tensor()->set_handle(handle);
      request.set_offset(offset + at);
      request.set_length(end - at);
      GrpcStream stream(channel, "ReadTensor", deadline);
      stream.WriteOnly(request);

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
  };
  absl::Status status = OnEach(grpc, streams, read);
  touched |= received;
  return status;
}

}  // namespace remul::internal
