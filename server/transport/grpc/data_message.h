#ifndef REMUL_SERVER_TRANSPORT_GRPC_DATA_MESSAGE_H_
#define REMUL_SERVER_TRANSPORT_GRPC_DATA_MESSAGE_H_

#include <memory>
#include <span>

#include "grpcpp/support/byte_buffer.h"
#include "server/store/pinner.h"

namespace remul::server {

// A serialised message whose only field, of that number, has the bytes of
// `parts`. They stay where they are. gRPC may keep them after the call has
// ended, and keeps `in_use` with them.
grpc::ByteBuffer DataMessage(int field, std::span<const HostMemory> parts,
                             const std::shared_ptr<void>& in_use);

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_GRPC_DATA_MESSAGE_H_
