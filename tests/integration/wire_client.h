#ifndef REMUL_TESTS_INTEGRATION_WIRE_CLIENT_H_
#define REMUL_TESTS_INTEGRATION_WIRE_CLIENT_H_

// The protocol as a client in another language would speak it.

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "google/protobuf/text_format.h"
#include "grpcpp/grpcpp.h"
#include "remul/v1/gemm_service.grpc.pb.h"
#include "remul/v1/local.pb.h"
#include "tests/server/reference.h"

namespace remul {

// A message from protobuf's text format, which must be right.
template <typename Message>
Message Text(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message))
      << text;
  return message;
}

std::string ToBytes(const server::Values& values, DType dtype);
// The fields of a v1::Tensor that holds `values`, in the text format.
std::string Inline(const server::Values& values, DType dtype = DType::kF32);
server::Values ValuesOf(const v1::OutputResult& output);

class GrpcWire {
 public:
  using Stub = v1::GemmService::Stub;

  // Holds a lease for as long as it lives.
  class Lease {
   public:
    // Resumes the lease `id`, if given.
    explicit Lease(GrpcWire& wire, const std::string& id = "");
    ~Lease() { context_.TryCancel(); }

    // Empty if it was refused.
    const std::string& id() const { return response_.lease(); }

   private:
    grpc::ClientContext context_;
    std::unique_ptr<grpc::ClientReader<v1::OpenLeaseResponse>> stream_;
    v1::OpenLeaseResponse response_;
  };

  explicit GrpcWire(const std::string& address);

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(
      grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                   Response*),
      const std::string& text) {
    grpc::ClientContext context;
    Response response;
    const grpc::Status status =
        (stub_.*method)(&context, Text<Request>(text), &response);
    if (!status.ok()) return FromGrpc(status);
    return response;
  }

  absl::StatusOr<v1::ExecuteResponse> Execute(
      const v1::ExecuteRequest& request);
  absl::StatusOr<v1::ExecuteResponse> Execute(const std::string& text) {
    return Execute(Text<v1::ExecuteRequest>(text));
  }
  v1::GetServerInfoResponse Info() {
    return Call(&Stub::GetServerInfo, "").value();
  }
  // One stream of one chunk.
  absl::Status Write(const std::string& upload, int64_t offset,
                     const std::string& data);
  absl::StatusOr<std::string> Read(const std::string& text);
  // Sends `request` to any method, and gives its first response.
  absl::StatusOr<std::string> CallRaw(const std::string& method,
                                      const std::string& request);

 private:
  static absl::Status FromGrpc(const grpc::Status& status);

  std::shared_ptr<grpc::Channel> channel_;
  Stub stub_;
};

class LocalWire {
 public:
  // Says hello, unless told not to.
  explicit LocalWire(const std::string& path, bool greet = true);

  // False if the socket stays full for `wait_ms`.
  bool Send(const std::string& bytes, int attached = -1, int wait_ms = 10000);
  // Errors from the server are statuses too.
  absl::StatusOr<v1::LocalResponse> Receive();
  absl::StatusOr<v1::LocalResponse> Call(v1::LocalRequest request,
                                         int attached = -1);
  absl::StatusOr<v1::LocalResponse> Call(const std::string& text,
                                         int attached = -1) {
    return Call(Text<v1::LocalRequest>(text), attached);
  }
  absl::StatusOr<std::string> Register(int fd);

 private:
  UniqueFd socket_;
};

}  // namespace remul

#endif  // REMUL_TESTS_INTEGRATION_WIRE_CLIENT_H_
