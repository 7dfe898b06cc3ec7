#include "tests/integration/wire_client.h"

#include <poll.h>

#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "common/frame.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "grpcpp/impl/codegen/sync_stream.h"

namespace remul {
namespace {

bool Await(const UniqueFd& fd, int16_t events, int wait_ms) {
  pollfd entry{fd.get(), events};
  return poll(&entry, 1, wait_ms) == 1;
}

std::shared_ptr<grpc::Channel> NewChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetMaxReceiveMessageSize(-1);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(),
                                   arguments);
}

}  // namespace

std::string ToBytes(const server::Values& values, DType dtype) {
  std::string bytes(values.data.size() * SizeOf(dtype), '\0');
  server::WriteValues(values, dtype, {},
                      reinterpret_cast<std::byte*>(bytes.data()));
  return bytes;
}

std::string Inline(const server::Values& values, DType dtype) {
  return absl::StrFormat("layout { data_type: %d shape: %s } data: '%s'", dtype,
                         DimsToString(values.shape),
                         absl::CEscape(ToBytes(values, dtype)));
}

server::Values ValuesOf(const v1::OutputResult& output) {
  const absl::StatusOr<Layout> layout = FromWire(output.layout());
  if (!layout.ok() || layout->bytes() != std::ssize(output.data())) {
    ADD_FAILURE() << "the output has no data of its layout's size";
    return {};
  }
  return server::ReadValues(
      layout->dtype(), layout->shape(), {},
      reinterpret_cast<const std::byte*>(output.data().data()));
}

GrpcWire::Lease::Lease(GrpcWire& wire, const std::string& id) {
  v1::OpenLeaseRequest request;
  request.set_lease(id);
  stream_ = wire.stub_.OpenLease(&context_, request);
  stream_->Read(&response_);
}

GrpcWire::GrpcWire(const std::string& address)
    : channel_(NewChannel(address)), stub_(channel_) {}

absl::Status GrpcWire::FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()),
          status.error_message()};
}

absl::StatusOr<v1::ExecuteResponse> GrpcWire::Execute(
    const v1::ExecuteRequest& request) {
  grpc::ClientContext context;
  v1::ExecuteResponse response;
  REMUL_RETURN_IF_ERROR(FromGrpc(stub_.Execute(&context, request, &response)));
  return response;
}

absl::Status GrpcWire::Write(const std::string& upload, int64_t offset,
                             const std::string& data) {
  grpc::ClientContext context;
  v1::WriteUploadRequest chunk;
  chunk.set_upload(upload);
  chunk.set_offset(offset);
  chunk.set_data(data);
  v1::WriteUploadResponse response;
  const auto stream = stub_.WriteUpload(&context, &response);
  stream->Write(chunk);
  stream->WritesDone();
  return FromGrpc(stream->Finish());
}

absl::StatusOr<std::string> GrpcWire::Read(const std::string& text) {
  grpc::ClientContext context;
  const auto stream =
      stub_.ReadTensor(&context, Text<v1::ReadTensorRequest>(text));
  std::string bytes;
  for (v1::ReadTensorResponse chunk; stream->Read(&chunk);)
    bytes += chunk.data();
  REMUL_RETURN_IF_ERROR(FromGrpc(stream->Finish()));
  return bytes;
}

absl::StatusOr<std::string> GrpcWire::CallRaw(const std::string& method,
                                              const std::string& request) {
  // An empty message keeps any fields that it is given, and writes them again.
  using Raw = v1::CancelRequest;
  grpc::ClientContext context;
  const std::unique_ptr<grpc::ClientReaderWriter<Raw, Raw>> stream(
      grpc::internal::ClientReaderWriterFactory<Raw, Raw>::Create(
          channel_.get(),
          {method.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING},
          &context));
  Raw message;
  message.ParseFromString(request);
  stream->WriteLast(message, {});
  stream->Read(&message);
  REMUL_RETURN_IF_ERROR(FromGrpc(stream->Finish()));
  return message.SerializeAsString();
}

LocalWire::LocalWire(const std::string& path, bool greet)
    : socket_(ConnectSocket(path).value()) {
  if (greet) {
    EXPECT_EQ(Call("hello { version: 1 }").status(), absl::OkStatus());
  }
}

bool LocalWire::Send(const std::string& bytes, int attached, int wait_ms) {
  while (!SendFrame(socket_.get(), bytes, attached).value()) {
    if (!Await(socket_, POLLOUT, wait_ms)) return false;
  }
  return true;
}

absl::StatusOr<v1::LocalResponse> LocalWire::Receive() {
  if (!Await(socket_, POLLIN, 60000))
    return absl::UnknownError("no response came");
  std::vector<char> buffer(kMaxFrameBytes);
  REMUL_ASSIGN_OR_RETURN(const Frame frame,
                         ReceiveFrame(socket_.get(), buffer));
  v1::LocalResponse response;
  if (!response.ParseFromArray(frame.bytes.data(),
                               static_cast<int>(frame.bytes.size())))
    return absl::UnknownError("the response is damaged");
  if (response.has_error())
    return absl::Status(static_cast<absl::StatusCode>(response.error().code()),
                        response.error().message());
  return response;
}

absl::StatusOr<v1::LocalResponse> LocalWire::Call(v1::LocalRequest request,
                                                  int attached) {
  request.set_id(uint64_t{1} << 40);
  if (!Send(request.SerializeAsString(), attached))
    return absl::UnknownError("the server does not read");
  return Receive();
}

absl::StatusOr<std::string> LocalWire::Register(int fd) {
  REMUL_ASSIGN_OR_RETURN(const v1::LocalResponse response,
                         Call("register_region {}", fd));
  return response.register_region().region();
}

}  // namespace remul
