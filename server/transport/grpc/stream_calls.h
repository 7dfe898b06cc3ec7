#ifndef REMUL_SERVER_TRANSPORT_GRPC_STREAM_CALLS_H_
#define REMUL_SERVER_TRANSPORT_GRPC_STREAM_CALLS_H_

// The streaming RPCs. Each function starts a call and returns its reactor.

#include <memory>

#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/server_callback.h"
#include "server/transport/grpc/call_state.h"

namespace remul::server {

grpc::ServerWriteReactor<v1::OpenLeaseResponse>* StartOpenLease(
    const IncomingCall& incoming, const v1::OpenLeaseRequest& request);

// `bulk` tells the caller that it may use bulk connections.
grpc::ServerWriteReactor<v1::ExecuteStreamResponse>* StartExecuteStream(
    const IncomingCall& incoming, const v1::ExecuteStreamRequest& request,
    bool bulk);

grpc::ServerReadReactor<v1::WriteUploadRequest>* StartWriteUpload(
    const IncomingCall& incoming);

// Works on serialised messages, so that chunks go out without a copy.
// `in_use` is as for DataMessage.
grpc::ServerWriteReactor<grpc::ByteBuffer>* StartReadTensor(
    const IncomingCall& incoming, const grpc::ByteBuffer& request,
    std::shared_ptr<void> in_use);

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_GRPC_STREAM_CALLS_H_
