#include "client/cpp/transport/grpc/chunks.h"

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
  const int64_t chunk_bytes = ChunkBytes(max_message_bytes);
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
            v1::WriteUploadRequest head;
            head.set_upload(upload);
            head.set_offset(begin);
            if (!stream.WriteData(head.SerializeAsString(),
                                  v1::WriteUploadRequest::kDataFieldNumber,
                                  grpc.staging(), std::move(chunk),
                                  end - begin))
              break;
          }
          stream.EndWrites();
          return stream.Finish();
        });
  };
  return OnEach(grpc, StreamsFor(grpc, packing), write);
}

absl::Status ReadChunks(GrpcConnection& grpc, const std::string& handle,
                        int64_t offset, std::byte* host, const Packing& packing,
                        Deadline deadline, std::atomic<bool>& touched) {
  const int streams = StreamsFor(grpc, packing);
  const int64_t share = RoundUp(CeilDiv(packing.bytes(), streams), kChunkBytes);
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
        touched = true;
        sound = TakeChunk(chunk, host, packing, at, end, scratch);
      }
      if (!sound || failed) stream.Cancel();
      absl::Status status = stream.Finish();
      if (!sound || (status.ok() && at != end))
        return absl::InternalError("the server sent a range of another size");
      return status;
    });
  };
  return OnEach(grpc, streams, read);
}

}  // namespace remul::internal
