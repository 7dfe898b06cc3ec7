#ifndef REMUL_CLIENT_CPP_TRANSPORT_GRPC_CARRIERS_H_
#define REMUL_CLIENT_CPP_TRANSPORT_GRPC_CARRIERS_H_

// The two kinds of carrier; see transfer.proto.

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "client/cpp/transport/grpc/connection.h"

namespace remul::internal {

// A stream of bytes each way. Its methods block, and are false once it has
// broken.
class Carrier {
 public:
  virtual ~Carrier() = default;

  virtual bool Begin(const std::string& ticket) = 0;
  // It may hold the bytes back until Flush.
  virtual bool Send(std::span<const std::byte> bytes) = 0;
  virtual bool Flush() { return true; }
  virtual bool Receive(std::span<std::byte> bytes) = 0;
  // Due after the last frame.
  virtual void Finish() = 0;
  // Breaks it, from another thread.
  virtual void Cancel() = 0;
};

// Null unless `socket` is valid. Once it has finished, that goes back to
// `owner`.
std::unique_ptr<Carrier> MakeBulkCarrier(BulkConnections& owner,
                                         UniqueFd socket);
std::unique_ptr<Carrier> MakeGrpcCarrier(GrpcConnection& grpc, size_t channel,
                                         int64_t max_message_bytes,
                                         Deadline deadline);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_GRPC_CARRIERS_H_
