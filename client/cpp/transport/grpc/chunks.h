#ifndef REMUL_CLIENT_CPP_TRANSPORT_GRPC_CHUNKS_H_
#define REMUL_CLIENT_CPP_TRANSPORT_GRPC_CHUNKS_H_

// Moves the bytes of an upload or a stored tensor in chunks, with a stream and
// a thread on each channel. Each byte is copied once between the array and
// gRPC's buffers (twice on its way into a strided array), and a stream holds a
// few chunks at most.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "client/cpp/base/packing.h"
#include "client/cpp/transport/grpc/connection.h"

namespace remul::internal {

// Writes the dense form of the array at `host` to `upload`, in messages of at
// most `max_message_bytes`.
absl::Status WriteChunks(GrpcConnection& grpc, const std::string& upload,
                         const std::byte* host, const Packing& packing,
                         int64_t max_message_bytes, Deadline deadline);

// Reads a tensor, from its byte `offset`, into the array at `host`. Sets
// `touched` if it wrote there, even on failure.
absl::Status ReadChunks(GrpcConnection& grpc, const std::string& handle,
                        int64_t offset, std::byte* host, const Packing& packing,
                        Deadline deadline, std::atomic<bool>& touched);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_GRPC_CHUNKS_H_
