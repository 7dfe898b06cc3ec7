#include "client/cpp/transport/grpc/channel.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpc/grpc.h>
#include <grpcpp/support/proto_buffer_reader.h>
#include <unistd.h>

#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cpp/base/process.h"
#include "common/retry.h"
#include "remul/v1/gemm_service.grpc.pb.h"

namespace remul::internal {
namespace {

using google::protobuf::Message;

std::shared_ptr<grpc::Channel> Dial(const Endpoint& endpoint,
                                    const Settings& settings) {
  const SignalsBlocked blocked;  // gRPC starts its threads here.
  grpc::ChannelArguments arguments;
  // For `remul top`.
  arguments.SetUserAgentPrefix(absl::StrCat("remul-pid/", getpid()));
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
  // Read buffers of one size are reused, where others are faulted in anew.
  arguments.SetInt(GRPC_ARG_TCP_READ_CHUNK_SIZE, 4 * kChunkBytes);
  arguments.SetInt(GRPC_ARG_TCP_MIN_READ_CHUNK_SIZE, 4 * kChunkBytes);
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
  return grpc::CreateCustomChannel(
      "dns:///" + endpoint.target,
      tls ? grpc::SslCredentials({tls->ca, tls->key, tls->cert})
          : grpc::InsecureChannelCredentials(),
      arguments);
}

gpr_timespec ToGrpc(Deadline deadline) {
  if (deadline == kNever) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  if (deadline == Deadline()) return gpr_inf_past(GPR_CLOCK_MONOTONIC);
  const std::chrono::nanoseconds left = deadline - SteadyClock::now();
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(left.count(), GPR_TIMESPAN));
}

std::string PathOf(absl::string_view method) {
  return absl::StrCat("/", v1::GemmService::service_full_name(), "/", method);
}

}  // namespace

CallOutcome OutcomeOf(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || absl::IsUnavailable(status) ||
                 absl::IsCancelled(status) || absl::IsInternal(status) ||
                 absl::IsUnknown(status)
             ? CallOutcome::kUnknown
             : CallOutcome::kAnswered;
}

GrpcQueue::~GrpcQueue() {
  Shutdown();
  while (Await().has_value()) {
  }
}

std::optional<bool> GrpcQueue::Await(Deadline deadline) {
  void* tag;
  bool ok;
  if (AsyncNext(&tag, &ok, ToGrpc(deadline)) != GOT_EVENT) return std::nullopt;
  return ok;
}

absl::Status GrpcCall::Result() const {
  absl::Status result(static_cast<absl::StatusCode>(status.error_code()),
                      status.error_message());
  if (!absl::IsResourceExhausted(result)) return result;
  const auto& trailers = context.GetServerTrailingMetadata();
  if (const auto delay = trailers.find(kRetryKey); delay != trailers.end()) {
    result.SetPayload(kRetryKey,
                      absl::Cord(absl::string_view(delay->second.data(),
                                                   delay->second.size())));
  }
  return result;
}

absl::Status GrpcChannel::CheckUsable() {
  // The last process that was allowed to use it.
  static constinit std::atomic<int64_t> user = 0;
  const int64_t id = Process::CurrentId();
  if (const int64_t last = user;
      last != 0 && last != id && grpc_is_initialized() != 0 && user != id) {
    return absl::FailedPreconditionError(
        "gRPC cannot work in a process that was forked while its parent had a "
        "client; connect only after the fork, or use the local lane");
  }
  user = id;
  return absl::OkStatus();
}

GrpcChannel::GrpcChannel(const Endpoint& endpoint, const Settings& settings)
    : channel_(Dial(endpoint, settings)),
      authorization_(settings.token.empty() ? "" : "Bearer " + settings.token) {
}

void GrpcChannel::Start(GrpcCall& call, const Message& request,
                        Message& response, Deadline deadline,
                        GrpcQueue& queue) const {
  Prepare(call.context, deadline);
  // The reader lives in the call's own memory, which may be gone after Finish.
  auto* const reader =
      grpc::TemplatedGenericStub<Message, Message>(channel_)
          .PrepareUnaryCall(&call.context,
                            PathOf(absl::StripSuffix(
                                request.GetDescriptor()->name(), "Request")),
                            request, &queue)
          .release();
  reader->StartCall();
  reader->Finish(&response, &call.status, &call);
}

void GrpcChannel::Prepare(grpc::ClientContext& context,
                          Deadline deadline) const {
  context.set_deadline(ToGrpc(deadline));
  if (!authorization_.empty())
    context.AddMetadata("authorization", authorization_);
}

GrpcStream::GrpcStream(const GrpcChannel& channel, const char* method,
                       Deadline deadline, Deadline patience)
    : patience_(patience) {
  channel.Prepare(state_.context, deadline);
  call_ = grpc::GenericStub(channel.channel_)
              .PrepareCall(&state_.context, PathOf(method), &queue_);
  call_->StartCall(this);
  AwaitStep();
}

GrpcStream::~GrpcStream() {
  if (!ended_) Cancel();
  HasEnded(kNever);
}

bool GrpcStream::Write(std::span<const grpc::Slice> message) {
  call_->Write(grpc::ByteBuffer(message.data(), message.size()), this);
  return AwaitStep();
}

bool GrpcStream::WriteData(std::string head, int field,
                           std::shared_ptr<StagingPool> pool,
                           StagingPool::Loan block, int64_t bytes) {
  using google::protobuf::io::CodedOutputStream;
  struct Lent {
    std::shared_ptr<StagingPool> pool;
    StagingPool::Loan block;
  };
  uint8_t prefix[16];
  uint8_t* end = CodedOutputStream::WriteTagToArray(BytesTag(field), prefix);
  end = CodedOutputStream::WriteVarint64ToArray(bytes, end);
  std::byte* const data = block->data();
  const grpc::Slice message[] = {
      head.append(prefix, end),
      {data, static_cast<size_t>(bytes),
       [](void* lent) { delete static_cast<Lent*>(lent); },
       new Lent{std::move(pool), std::move(block)}}};
  return Write(message);
}

void GrpcStream::WriteOnly(const Message& request) {
  const grpc::Slice bytes(request.SerializeAsString());
  call_->WriteLast(grpc::ByteBuffer(&bytes, 1), {}, this);
  AwaitStep();
}

void GrpcStream::EndWrites() {
  call_->WritesDone(this);
  AwaitStep();
}

bool GrpcStream::Read(grpc::ByteBuffer& message) {
  call_->Read(&message, this);
  return AwaitStep();
}

bool GrpcStream::Read(Message& message) {
  grpc::ByteBuffer bytes;
  if (!Read(bytes)) return false;
  grpc::ProtoBufferReader reader(&bytes);
  return message.ParseFromZeroCopyStream(&reader);
}

absl::Status GrpcStream::Finish() {
  for (grpc::ByteBuffer rest; Read(rest);) {
  }
  HasEnded(kNever);
  return state_.Result();
}

bool GrpcStream::HasEnded(Deadline wait_until) {
  if (!std::exchange(finishing_, true)) call_->Finish(&state_.status, this);
  return ended_ = ended_ || queue_.Await(wait_until).has_value();
}

bool GrpcStream::AwaitStep() {
  if (const std::optional<bool> ok = queue_.Await(patience_)) return *ok;
  Cancel();
  queue_.Await();
  return false;
}

}  // namespace remul::internal
