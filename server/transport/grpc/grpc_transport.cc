#include "server/transport/grpc/grpc_transport.h"

#include <chrono>
#include <future>
#include <limits>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "common/status_macros.h"
#include "google/protobuf/wrappers.pb.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/grpcpp.h"
#include "grpcpp/health_check_service_interface.h"
#include "remul/v1/gemm_service.grpc.pb.h"
#include "server/transport/grpc/call_state.h"
#include "server/transport/grpc/carry_call.h"
#include "server/transport/grpc/execute_queue.h"
#include "server/transport/grpc/stream_calls.h"
#include "server/transport/grpc/tls_credentials.h"

namespace remul::server {
namespace {

constexpr int kWindowBytes = 4 * kMiB;

using Rpc = v1::GemmService;
using ExecuteMethods = Rpc::WithCallbackMethod_ExecuteStream<
    Rpc::WithRawCallbackMethod_Carry<ExecuteQueue::Methods>>;
using IndexMethods = Rpc::WithCallbackMethod_CreateIndex<
    Rpc::WithCallbackMethod_StatIndex<Rpc::WithCallbackMethod_ListIndexes<
        Rpc::WithCallbackMethod_UpdateIndex<Rpc::WithCallbackMethod_SearchIndex<
            Rpc::WithCallbackMethod_FetchRows<
                Rpc::WithCallbackMethod_ListIds<ExecuteMethods>>>>>>>;
using ProgramMethods = Rpc::WithCallbackMethod_StatProgram<
    Rpc::WithCallbackMethod_ListPrograms<IndexMethods>>;
using InfoMethods = Rpc::WithCallbackMethod_GetServerInfo<
    Rpc::WithCallbackMethod_GetUsage<ProgramMethods>>;
using Handlers =
    Rpc::WithCallbackMethod_OpenLease<Rpc::WithCallbackMethod_CloseLease<
        Rpc::WithCallbackMethod_StatTensor<Rpc::WithCallbackMethod_ListTensors<
            Rpc::WithCallbackMethod_DeleteTensor<
                Rpc::WithCallbackMethod_AppendRows<
                    Rpc::WithCallbackMethod_BeginUpload<
                        Rpc::WithCallbackMethod_WriteUpload<
                            Rpc::WithCallbackMethod_FinishUpload<
                                Rpc::WithCallbackMethod_AbortUpload<
                                    Rpc::WithRawCallbackMethod_ReadTensor<
                                        InfoMethods>>>>>>>>>>>;

// gRPC would swallow what a handler or a reaction throws, and leave the call
// unanswered. So they are noexcept, and a lack of memory ends the process.
class GemmHandlers final : public Handlers {
 public:
  GemmHandlers(server::Service& service, Acceptor& acceptor, bool bulk)
      : service_(service), acceptor_(acceptor), bulk_(bulk) {}

  // Waits until gRPC holds none of the store's memory.
  ~GemmHandlers() override {
    in_use_.reset();
    released_.WaitForNotification();
  }

#define REMUL_UNARY(Name)                                                     \
  grpc::ServerUnaryReactor* Name(                                             \
      grpc::CallbackServerContext* context, const v1::Name##Request* request, \
      v1::Name##Response* response) noexcept override {                       \
    return Unary(&server::Service::Name, Incoming(#Name, context), *request,  \
                 *response);                                                  \
  }

  REMUL_UNARY(GetServerInfo)
  REMUL_UNARY(GetUsage)
  REMUL_UNARY(CloseLease)
  REMUL_UNARY(StatTensor)
  REMUL_UNARY(ListTensors)
  REMUL_UNARY(StatProgram)
  REMUL_UNARY(ListPrograms)
  REMUL_UNARY(DeleteTensor)
  REMUL_UNARY(AppendRows)
  REMUL_UNARY(CreateIndex)
  REMUL_UNARY(StatIndex)
  REMUL_UNARY(ListIndexes)
  REMUL_UNARY(UpdateIndex)
  REMUL_UNARY(SearchIndex)
  REMUL_UNARY(FetchRows)
  REMUL_UNARY(ListIds)
  REMUL_UNARY(BeginUpload)
  REMUL_UNARY(FinishUpload)
  REMUL_UNARY(AbortUpload)
#undef REMUL_UNARY

  grpc::ServerWriteReactor<v1::OpenLeaseResponse>* OpenLease(
      grpc::CallbackServerContext* context,
      const v1::OpenLeaseRequest* request) noexcept override {
    return StartOpenLease(Incoming("OpenLease", context), *request);
  }

  grpc::ServerWriteReactor<v1::ExecuteStreamResponse>* ExecuteStream(
      grpc::CallbackServerContext* context,
      const v1::ExecuteStreamRequest* request) noexcept override {
    return StartExecuteStream(Incoming("ExecuteStream", context), *request,
                              bulk_);
  }

  grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* Carry(
      grpc::CallbackServerContext* context) noexcept override {
    return StartCarry(Incoming("Carry", context), in_use_);
  }

  grpc::ServerReadReactor<v1::WriteUploadRequest>* WriteUpload(
      grpc::CallbackServerContext* context,
      v1::WriteUploadResponse* /*response*/) noexcept override {
    return StartWriteUpload(Incoming("WriteUpload", context));
  }

  grpc::ServerWriteReactor<grpc::ByteBuffer>* ReadTensor(
      grpc::CallbackServerContext* context,
      const grpc::ByteBuffer* request) noexcept override {
    return StartReadTensor(Incoming("ReadTensor", context), *request, in_use_);
  }

 private:
  IncomingCall Incoming(const char* method,
                        grpc::CallbackServerContext* context) {
    return {method, *context, service_, acceptor_};
  }

  template <typename Method, typename Request, typename Response>
  grpc::ServerUnaryReactor* Unary(Method method, const IncomingCall& incoming,
                                  const Request& request, Response& response) {
    auto* call = new GrpcCall<grpc::ServerUnaryReactor>(incoming);
    if (const absl::Status refusal = call->Begin(); !refusal.ok()) {
      call->End(refusal);
      return call;
    }
    service_.Call(method, call->context(), request, response,
                  [call](const absl::Status& status) { call->End(status); });
    return call;
  }

  server::Service& service_;
  Acceptor& acceptor_;
  const bool bulk_;
  absl::Notification released_;
  std::shared_ptr<void> in_use_{nullptr,
                                [this](void* /*null*/) { released_.Notify(); }};
};

class Transport final : public GrpcTransport {
 public:
  Transport(Service& service, std::unique_ptr<Acceptor> acceptor, bool bulk)
      : service_(service),
        acceptor_(std::move(acceptor)),
        bulk_(bulk ? std::make_unique<BulkServer>(service) : nullptr),
        handlers_(service, *acceptor_, bulk) {}

  ~Transport() override {
    acceptor_->Stop();
    if (server_ == nullptr) return;
    // Past its deadline, Shutdown still waits for writes that a client has
    // stopped reading, and for handshakes that it never finishes.
    absl::Notification down;
    const std::jthread hanging_up([&] {
      if (!down.WaitForNotificationWithTimeout(absl::Seconds(1)))
        acceptor_->HangUp();
    });
    server_->Shutdown(std::chrono::system_clock::now() +
                      std::chrono::milliseconds(500));
    down.Notify();
  }

  absl::Status Serve(const std::optional<Tls>& tls) {
    [[maybe_unused]] static const bool kInitialized = [] {
      // Never undone: after a write that had to wait, grpc_shutdown takes up to
      // ten seconds.
      grpc_init();
      grpc::EnableDefaultHealthCheckService(true);
      grpc::reflection::InitProtoReflectionServerBuilderPlugin();
      return true;
    }();
    grpc::ServerBuilder builder;
    intake_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        tls ? tls_.emplace(*tls).ForServer()
            : grpc::InsecureServerCredentials());
    builder.RegisterService(&handlers_);
    std::unique_ptr<grpc::ServerCompletionQueue> queue =
        builder.AddCompletionQueue();
    builder.SetMaxReceiveMessageSize(
        static_cast<int>(service_.limits().message_bytes));
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS,
                               kCallsPerConnection);
    // Newer releases would refuse streams that are within that limit.
    builder.AddChannelArgument("grpc.http.overload_protection", 0);
    for (const char* name : {"grpc.server.max_pending_requests",
                             "grpc.server.max_pending_requests_hard_limit"})
      builder.AddChannelArgument(name, std::numeric_limits<int>::max() / 2);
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
    if (server_ == nullptr)
      return absl::InternalError("gRPC did not start; see its message above");
    executes_.emplace(std::move(queue), handlers_, service_, *acceptor_);
    SetServing(false);
    acceptor_->Start(
        [this](int listener, int connection) {
          Intake::NewConnectionParameters parameters{listener, connection};
          intake_->HandleNewConnection(&parameters);
        },
        bulk_.get());
    return absl::OkStatus();
  }

  int port() const override { return acceptor_->port(); }
  void SetTls(const Tls& tls) override {
    if (tls_) tls_->Replace(tls);
  }
  void DropRevoked() override { acceptor_->DropRevoked(); }

  void SetServing(bool serving) override {
    server_->GetHealthCheckService()->SetServingStatus(Rpc::service_full_name(),
                                                       serving);
    server_->GetHealthCheckService()->SetServingStatus(serving);
  }

 private:
  using Intake = grpc::experimental::ExternalConnectionAcceptor;

  Service& service_;
  const std::unique_ptr<Acceptor> acceptor_;
  const std::unique_ptr<BulkServer> bulk_;
  GemmHandlers handlers_;
  std::optional<TlsCredentials> tls_;
  std::unique_ptr<Intake> intake_;
  std::unique_ptr<grpc::Server> server_;
  // After the server, which its last events use.
  std::optional<ExecuteQueue> executes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcTransport>> GrpcTransport::Start(
    const std::string& host, int port, const std::optional<Tls>& tls, bool bulk,
    Service& service) {
  REMUL_ASSIGN_OR_RETURN(auto acceptor, Acceptor::Listen(host, port, service));
  auto transport =
      std::make_unique<Transport>(service, std::move(acceptor), bulk && !tls);
  REMUL_RETURN_IF_ERROR(transport->Serve(tls));
  return transport;
}

absl::Status GrpcTransport::Probe(const std::string& address,
                                  std::chrono::milliseconds timeout) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A HealthCheckResponse is as good as an Int32Value, and SERVING is 1.
  using Number = google::protobuf::Int32Value;
  grpc::TemplatedGenericStub<Number, Number> stub(grpc::CreateCustomChannel(
      address, grpc::InsecureChannelCredentials(), arguments));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + timeout);
  const Number request;
  Number health;
  std::promise<grpc::Status> answer;
  stub.UnaryCall(&context, "/grpc.health.v1.Health/Check", {}, &request,
                 &health,
                 [&](const grpc::Status& status) { answer.set_value(status); });
  const grpc::Status status = answer.get_future().get();
  if (status.ok() && health.value() == 1) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      address, status.ok() ? " is not serving" : " does not answer: ",
      status.error_message()));
}

}  // namespace remul::server
