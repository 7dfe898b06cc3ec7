#ifndef REMUL_SERVER_TRANSPORT_GRPC_CARRY_CALL_H_
#define REMUL_SERVER_TRANSPORT_GRPC_CARRY_CALL_H_

#include <memory>

#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/server_callback.h"
#include "server/transport/grpc/call_state.h"

namespace remul::server {

// Starts a Carry call. It works on serialised messages, which spares each byte
// a copy. `in_use` is as for DataMessage.
grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* StartCarry(
    const IncomingCall& incoming, std::shared_ptr<void> in_use);

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_GRPC_CARRY_CALL_H_
