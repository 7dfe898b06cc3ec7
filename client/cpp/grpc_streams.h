#ifndef REMUL_CLIENT_CPP_GRPC_STREAMS_H_
#define REMUL_CLIENT_CPP_GRPC_STREAMS_H_

// Moves a tensor's bytes in chunks, with a stream and a thread on each channel.
// Each byte is copied once between the array and gRPC's buffers (twice on its
// way into a strided array), and a stream holds a few chunks at most.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "client/cpp/grpc_channel.h"
#include "client/cpp/packing.h"

namespace remul::internal {

inline constexpr int64_t kChunkBytes = 1 << 20;

using GrpcChannels = std::span<const std::shared_ptr<GrpcChannel>>;

// `chunk_bytes` is a multiple of the element size.
absl::Status WriteChunks(GrpcChannels channels, const std::string& upload,
                         const std::byte* host, const Packing& packing,
                         int64_t chunk_bytes, Deadline deadline);

// See GrpcConnection::Download.
absl::Status ReadChunks(GrpcChannels channels, const std::string& handle,
                        int64_t offset, std::byte* host, const Packing& packing,
                        Deadline deadline, bool& touched);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_GRPC_STREAMS_H_
