#include "client/cpp/grpc_connection.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cpp/grpc_channel.h"
#include "client/cpp/grpc_lease.h"
#include "client/cpp/grpc_streams.h"
#include "client/cpp/mutex.h"
#include "common/cores.h"
#include "common/layout.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

using Stub = v1::GemmService::Stub;

std::shared_ptr<GrpcChannel> Dial(const Endpoint& endpoint,
                                  const Settings& settings) {
  grpc::ChannelArguments arguments;
  // The server keeps its responses within its own limit.
  arguments.SetMaxReceiveMessageSize(-1);
  // Else all channels to one address would share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A window that gRPC sizes itself keeps growing, and with it what is buffered
  // for a slow reader.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 * kChunkBytes);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 2 * kChunkBytes);
  // Session decides what is safe to send again.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A broken lease must be resumed within its grace time.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Pings end the calls to a host that has vanished.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);

  const std::optional<Tls>& tls = settings.tls;
  const std::string& name = tls && !tls->options.server_name.empty()
                                ? tls->options.server_name
                                : endpoint.given;
  if (name != endpoint.target) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, name);
    // This one goes into the handshake as it is, so it must have no port.
    if (tls) {
      arguments.SetSslTargetNameOverride(
          name == endpoint.given ? endpoint.host() : name);
    }
  }
  return std::make_shared<GrpcChannel>(
      grpc::CreateCustomChannel(
          "dns:///" + endpoint.target,
          tls ? grpc::SslCredentials({tls->ca, tls->key, tls->cert})
              : grpc::InsecureChannelCredentials(),
          arguments),
      settings);
}

// gRPC does not tell these codes from the server apart from its own.
Fate FateOf(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || absl::IsUnavailable(status) ||
                 absl::IsCancelled(status) || absl::IsInternal(status) ||
                 absl::IsUnknown(status)
             ? Fate::kUnknown
             : Fate::kAnswered;
}

// Executes that nobody waits for, and the thread that ends them.
class AsyncCalls {
 public:
  AsyncCalls() : thread_([this] { Work(); }) {}
  ~AsyncCalls() { queue_.Shutdown(); }

  void Start(std::shared_ptr<GrpcChannel> channel, Exchange& exchange,
             Done done) {
    auto* call = new Call{std::move(channel), exchange, std::move(done)};
    call->channel->Prepare(call->context, exchange.deadline());
    // The reader lives in the call's own memory, and is not to outlast it.
    auto* reader =
        call->channel->stub
            .AsyncExecute(&call->context, exchange.message().execute(), &queue_)
            .release();
    reader->Finish(exchange.response().mutable_execute(), &call->status, call);
  }

 private:
  struct Call {
    std::shared_ptr<GrpcChannel> channel;
    Exchange& exchange;
    Done done;
    grpc::ClientContext context{};
    grpc::Status status;
  };

  void Work() {
    void* tag;
    for (bool ok; queue_.Next(&tag, &ok);) {
      const std::unique_ptr<Call> call(static_cast<Call*>(tag));
      absl::Status status = FromGrpc(call->status, call->context);
      call->exchange.set_fate(FateOf(status));
      call->done(std::move(status));
    }
  }

  grpc::CompletionQueue queue_;
  std::jthread thread_;
};

class Connection final : public GrpcConnection {
 public:
  Connection(const Endpoint& endpoint, const Settings& settings)
      : endpoint_(endpoint),
        settings_(settings),
        channels_(settings.options.connections),
        lease_([this] { return Channel(); }) {}

  std::string address() const override { return endpoint_.ToString(); }

  absl::StatusOr<v1::GetServerInfoResponse> Describe(
      Deadline deadline) override {
    v1::GetServerInfoResponse server;
    const auto ask = [&] {
      return CallUnary(*Channel(), &Stub::GetServerInfo,
                       v1::GetServerInfoRequest(), &server, deadline);
    };
    absl::Status status = ask();
    if (absl::IsUnavailable(status)) {
      HangUp(0);
      status = ask();
    }
    if (!status.ok()) return Explained(status, deadline);
    bool replaced;
    {
      const Lock lock(mutex_);
      replaced = server_.instance() != server.instance();
      server_ = server;
    }
    if (replaced) HangUp(1);
    return server;
  }

  absl::Status Call(Exchange& exchange) override {
    if (HasPassed(exchange.deadline())) return TimedOut();
    absl::Status status = Dispatch(exchange);
    exchange.set_fate(FateOf(status));
    return status;
  }

  void Start(Exchange& exchange, Done done) override {
    std::call_once(async_made_,
                   [this] { async_ = std::make_unique<AsyncCalls>(); });
    async_->Start(Channel(), exchange, std::move(done));
  }

  absl::StatusOr<std::string> Lease(Deadline deadline) override {
    return lease_.Get(std::chrono::milliseconds(Limits().lease_grace_ms()),
                      deadline);
  }

  absl::StatusOr<v1::TensorInfo> Upload(const v1::BeginUploadRequest& begin,
                                        const v1::Store& store,
                                        const std::byte* host,
                                        const Packing& packing,
                                        Deadline deadline) override {
    const std::shared_ptr<GrpcChannel> channel = Channel();
    v1::BeginUploadResponse begun;
    REMUL_RETURN_IF_ERROR(
        CallUnary(*channel, &Stub::BeginUpload, begin, &begun, deadline));
    const int64_t chunk_bytes = std::clamp<int64_t>(
        (Limits().max_message_bytes() / 256 - 1) * 256, 256, kChunkBytes);
    absl::Status status = WriteChunks(ChannelsFor(packing), begun.upload(),
                                      host, packing, chunk_bytes, deadline);
    if (status.ok()) {
      v1::FinishUploadRequest finish;
      finish.set_upload(begun.upload());
      *finish.mutable_store() = store;
      v1::FinishUploadResponse finished;
      status =
          CallUnary(*channel, &Stub::FinishUpload, finish, &finished, deadline);
      if (status.ok()) return std::move(*finished.mutable_tensor());
    }
    // Failing this, the upload expires.
    v1::AbortUploadRequest abort;
    abort.set_upload(begun.upload());
    v1::AbortUploadResponse aborted;
    CallUnary(*channel, &Stub::AbortUpload, abort, &aborted,
              SteadyClock::now() + kGrace)
        .IgnoreError();
    return Checked(std::move(status));
  }

  absl::Status Download(const std::string& handle, int64_t offset,
                        std::byte* host, const Packing& packing,
                        Deadline deadline, bool& touched) override {
    return Checked(ReadChunks(ChannelsFor(packing), handle, offset, host,
                              packing, deadline, touched));
  }

 private:
  // Says whom a failure of Describe concerns, and its cause.
  absl::Status Explained(const absl::Status& failure, Deadline deadline) const {
    const std::string cause =
        absl::IsUnavailable(failure)
            ? ExplainHandshake(endpoint_, settings_.tls,
                               std::min(deadline, SteadyClock::now() + kGrace))
            : "";
    return {failure.code(),
            absl::StrCat(FateOf(failure) == Fate::kUnknown && cause.empty()
                             ? "remuld does not answer at "
                             : "cannot use remuld at ",
                         address(), ": ",
                         cause.empty() ? failure.message() : cause)};
  }

  absl::Status Dispatch(Exchange& exchange) {
    const v1::LocalRequest& in = exchange.message();
    v1::LocalResponse& out = exchange.response();
    const auto call = [&](auto method, const auto& request, auto* response) {
      return CallUnary(*Channel(), method, request, response,
                       exchange.deadline());
    };
    switch (in.call_case()) {
      case v1::LocalRequest::kExecute:
        return Insist(settings_.options.retry, exchange.deadline(),
                      [&] { return Execute(exchange); });
      case v1::LocalRequest::kGetServerInfo:
        return call(&Stub::GetServerInfo, in.get_server_info(),
                    out.mutable_get_server_info());
      case v1::LocalRequest::kStatTensor:
        return call(&Stub::StatTensor, in.stat_tensor(),
                    out.mutable_stat_tensor());
      case v1::LocalRequest::kListTensors:
        return call(&Stub::ListTensors, in.list_tensors(),
                    out.mutable_list_tensors());
      case v1::LocalRequest::kDeleteTensor:
        return call(&Stub::DeleteTensor, in.delete_tensor(),
                    out.mutable_delete_tensor());
      case v1::LocalRequest::kAppendRows:
        return call(&Stub::AppendRows, in.append_rows(),
                    out.mutable_append_rows());
      default:
        return absl::InternalError("this call has no gRPC method");
    }
  }

  // A sleeping thread takes longer to wake than a small product to run, so one
  // caller at a time polls for a moment first.
  absl::Status Execute(Exchange& exchange) {
    const std::shared_ptr<GrpcChannel> channel = Channel();
    GrpcQueue queue;
    grpc::ClientContext context;
    channel->Prepare(context, exchange.deadline());
    grpc::Status status;
    const auto reader = channel->stub.AsyncExecute(
        &context, exchange.message().execute(), &queue);
    reader->Finish(exchange.response().mutable_execute(), &status, this);
    bool ended = false;
    if (may_spin_.exchange(false)) {
      const Deadline stop = SteadyClock::now() + std::chrono::microseconds(500);
      while (!ended && SteadyClock::now() < stop) ended = queue.HasEnded();
      may_spin_ = true;
    }
    if (!ended) queue.Await();
    return FromGrpc(status, context);
  }

  // Channel 0 carries everything but chunks.
  std::shared_ptr<GrpcChannel> Channel(size_t index = 0)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    const Lock lock(mutex_);
    std::shared_ptr<GrpcChannel>& channel = channels_[index];
    if (channel == nullptr) channel = Dial(endpoint_, settings_);
    return channel;
  }

  std::vector<std::shared_ptr<GrpcChannel>> ChannelsFor(const Packing& packing)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    std::vector<std::shared_ptr<GrpcChannel>> some(std::min<int64_t>(
        settings_.options.connections, CeilDiv(packing.bytes(), kChunkBytes)));
    for (size_t i = 0; i < some.size(); ++i) some[i] = Channel(i);
    return some;
  }

  // Forgets the channels from `first` on, so that their next use connects at
  // once, with no back-off. Calls in flight keep theirs.
  void HangUp(size_t first) ABSL_LOCKS_EXCLUDED(mutex_) {
    const Lock lock(mutex_);
    for (size_t i = first; i < channels_.size(); ++i) channels_[i] = nullptr;
  }

  // Passes on the outcome of some streams.
  absl::Status Checked(absl::Status status) {
    if (absl::IsUnavailable(status)) HangUp(1);
    return status;
  }

  v1::Limits Limits() ABSL_LOCKS_EXCLUDED(mutex_) {
    const Lock lock(mutex_);
    return server_.limits();
  }

  const Endpoint& endpoint_;
  const Settings& settings_;
  std::atomic<bool> may_spin_ = HasCoresToSpare();
  Mutex mutex_;
  std::vector<std::shared_ptr<GrpcChannel>> channels_ ABSL_GUARDED_BY(mutex_);
  v1::GetServerInfoResponse server_ ABSL_GUARDED_BY(mutex_);
  GrpcLease lease_;
  std::once_flag async_made_;
  std::unique_ptr<AsyncCalls> async_;
};

}  // namespace

std::unique_ptr<GrpcConnection> GrpcConnection::Create(
    const Endpoint& endpoint, const Settings& settings) {
  return std::make_unique<Connection>(endpoint, settings);
}

}  // namespace remul::internal
