#include "server/transport/grpc/grpc_transport.h"

#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/grpcpp.h"
#include "grpcpp/health_check_service_interface.h"
#include "remul/v1/gemm_service.grpc.pb.h"
#include "server/transport/grpc/call_state.h"
#include "server/transport/grpc/stream_calls.h"

namespace remul::server {
namespace {

constexpr int kWindowBytes = 4 * kMiB;

using Rpc = v1::GemmService;
using Handlers = Rpc::WithCallbackMethod_Execute<
    Rpc::WithCallbackMethod_GetServerInfo<Rpc::WithCallbackMethod_OpenLease<
        Rpc::WithCallbackMethod_CloseLease<Rpc::WithCallbackMethod_StatTensor<
            Rpc::WithCallbackMethod_ListTensors<
                Rpc::WithCallbackMethod_DeleteTensor<
                    Rpc::WithCallbackMethod_AppendRows<
                        Rpc::WithCallbackMethod_BeginUpload<
                            Rpc::WithCallbackMethod_WriteUpload<
                                Rpc::WithCallbackMethod_FinishUpload<
                                    Rpc::WithCallbackMethod_AbortUpload<
                                        Rpc::WithRawCallbackMethod_ReadTensor<
                                            Rpc::Service>>>>>>>>>>>>>;

class GemmHandlers final : public Handlers {
 public:
  explicit GemmHandlers(server::Service& service) : service_(service) {}

#define REMUL_UNARY(Name)                                                 \
  grpc::ServerUnaryReactor* Name(grpc::CallbackServerContext* context,    \
                                 const v1::Name##Request* request,        \
                                 v1::Name##Response* response) override { \
    return Unary(&server::Service::Name, *context, *request, *response);  \
  }
  REMUL_UNARY(Execute)
  REMUL_UNARY(GetServerInfo)
  REMUL_UNARY(CloseLease)
  REMUL_UNARY(StatTensor)
  REMUL_UNARY(ListTensors)
  REMUL_UNARY(DeleteTensor)
  REMUL_UNARY(AppendRows)
  REMUL_UNARY(BeginUpload)
  REMUL_UNARY(FinishUpload)
  REMUL_UNARY(AbortUpload)
#undef REMUL_UNARY

  grpc::ServerWriteReactor<v1::OpenLeaseResponse>* OpenLease(
      grpc::CallbackServerContext* context,
      const v1::OpenLeaseRequest* request) override {
    return StartOpenLease(service_, *context, *request);
  }

  grpc::ServerReadReactor<v1::WriteUploadRequest>* WriteUpload(
      grpc::CallbackServerContext* context,
      v1::WriteUploadResponse* /*response*/) override {
    return StartWriteUpload(service_, *context);
  }

  grpc::ServerWriteReactor<grpc::ByteBuffer>* ReadTensor(
      grpc::CallbackServerContext* context,
      const grpc::ByteBuffer* request) override {
    return StartReadTensor(service_, *context, *request);
  }

 private:
  template <typename Method, typename Request, typename Response>
  grpc::ServerUnaryReactor* Unary(Method method,
                                  const grpc::CallbackServerContext& context,
                                  const Request& request, Response& response) {
    auto* call = new GrpcCall<grpc::ServerUnaryReactor>(
        context, service_.limits().message_bytes);
    service_.Call(
        method, call->context(), request, response,
        [call](const absl::Status& status) { call->Finish(ToGrpc(status)); });
    return call;
  }

  server::Service& service_;
};

class Transport final : public GrpcTransport {
 public:
  explicit Transport(Service& service)
      : service_(service), handlers_(service) {}

  ~Transport() override {
    if (server_ != nullptr)
      server_->Shutdown(std::chrono::system_clock::now() +
                        std::chrono::milliseconds(500));
  }

  absl::Status Listen(const std::string& address) {
    [[maybe_unused]] static const bool kPluginsAdded = [] {
      grpc::EnableDefaultHealthCheckService(true);
      grpc::reflection::InitProtoReflectionServerBuilderPlugin();
      return true;
    }();
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials(),
                             &port_);
    builder.RegisterService(&handlers_);
    builder.SetMaxReceiveMessageSize(
        static_cast<int>(service_.limits().message_bytes));
    // Else a second daemon could share the port unnoticed.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // Left to itself, gRPC grows a stream's window to hundreds of MiB, which
    // escape our budgets and the processor's caches.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                               kWindowBytes);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kWindowBytes);
    // Pings find the clients that vanished, so that their leases end.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(
        GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen on ", address,
                       "; another program may have the port, or the address is "
                       "not this host's"));
    }
    SetServing(false);
    return absl::OkStatus();
  }

  int port() const override { return port_; }

  void SetServing(bool serving) override {
    server_->GetHealthCheckService()->SetServingStatus(Rpc::service_full_name(),
                                                       serving);
    server_->GetHealthCheckService()->SetServingStatus(serving);
  }

 private:
  Service& service_;
  GemmHandlers handlers_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcTransport>> GrpcTransport::Start(
    const std::string& address, Service& service) {
  auto transport = std::make_unique<Transport>(service);
  if (absl::Status status = transport->Listen(address); !status.ok())
    return status;
  return transport;
}

}  // namespace remul::server
