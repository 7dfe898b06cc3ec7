#include "client/cpp/transport/grpc/connection.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/base/backoff.h"
#include "client/cpp/transport/grpc/channel.h"
#include "common/cores.h"
#include "common/mapping.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

constexpr int64_t kMaxIdleBytes = 256 << 20;

absl::StatusOr<StagingPool::Memory> Allocate(int64_t bytes, Deadline) {
  REMUL_ASSIGN_OR_RETURN(Mapping pages, Mapping::Anonymous(bytes));
  const auto owner = std::make_shared<Mapping>(std::move(pages));
  return StagingPool::Memory{{owner, owner->data()}};
}

const google::protobuf::Message& RequestOf(Exchange& exchange) {
  const v1::LocalRequest& in = exchange.message();
  return v1::LocalRequest::GetReflection()->GetMessage(
      in, v1::LocalRequest::descriptor()->FindFieldByNumber(in.call_case()));
}

// A call and its answer have the same number in their envelopes.
google::protobuf::Message& ResponseOf(Exchange& exchange) {
  return *v1::LocalResponse::GetReflection()->MutableMessage(
      &exchange.response(), v1::LocalResponse::descriptor()->FindFieldByNumber(
                                exchange.message().call_case()));
}

struct StartedCall : GrpcCall {
  Exchange* exchange = nullptr;
  Done done;
};

}  // namespace

GrpcConnection::GrpcConnection(const Endpoint& endpoint,
                               const Settings& settings)
    : endpoint_(endpoint),
      settings_(settings),
      staging_(std::make_shared<StagingPool>(Allocate, kMaxIdleBytes)),
      bulk_(endpoint),
      may_spin_(HasCoresToSpare()),
      // Each way has its own, or requests for pieces would wait behind results.
      channels_(size_t{2} * settings.options.connections) {}

GrpcConnection::~GrpcConnection() {
  if (queue_ != nullptr) queue_->Shutdown();
  watcher_.Stop();
  v1::CloseLeaseRequest request;
  request.set_lease(lease_);
  v1::CloseLeaseResponse response;
  // Failing that, the lease ends a grace time after its stream.
  if (!lease_.empty()) Call(request, &response, Sooner(kGrace)).IgnoreError();
}

absl::StatusOr<v1::GetServerInfoResponse> GrpcConnection::Describe(
    Deadline deadline) {
  REMUL_RETURN_IF_ERROR(GrpcChannel::CheckUsable());
  v1::GetServerInfoResponse server;
  absl::Status status = Call(v1::GetServerInfoRequest(), &server, deadline);
  if (absl::IsUnavailable(status)) {
    HangUp(0);
    status = Call(v1::GetServerInfoRequest(), &server, deadline);
  }
  if (status.ok()) {
    const Lock lock(mutex_);
    if (std::exchange(instance_, server.instance()) != server.instance()) {
      std::fill(channels_.begin() + 1, channels_.end(), nullptr);
      bulk_.Reset();
    }
    return server;
  }
  const std::string cause =
      absl::IsUnavailable(status)
          ? ExplainHandshake(endpoint_, settings_.tls, Sooner(kGrace, deadline))
          : "";
  return absl::Status(
      status.code(),
      absl::StrCat(OutcomeOf(status) == CallOutcome::kUnknown && cause.empty()
                       ? "remuld does not answer at "
                       : "cannot use remuld at ",
                   endpoint_.ToString(), ": ",
                   cause.empty() ? status.message() : cause));
}

absl::Status GrpcConnection::Call(const google::protobuf::Message& request,
                                  google::protobuf::Message* response,
                                  Deadline deadline) {
  return CallWithRetries(options().retry, deadline, [&] {
    const std::shared_ptr<GrpcChannel> channel = Channel();
    GrpcQueue queue;
    GrpcCall call;
    channel->Start(call, request, *response, deadline, queue);
    // A sleeping thread takes longer to wake than a small product to run, so
    // one caller at a time polls for a moment first.
    bool ended = false;
    if (may_spin_.exchange(false)) {
      const Deadline stop = Sooner(std::chrono::microseconds(500));
      while (!ended && !HasPassed(stop))
        ended = queue.Await(Deadline()).has_value();
      may_spin_ = true;
    }
    if (!ended) queue.Await();
    return call.Result();
  });
}

absl::Status GrpcConnection::Call(Exchange& exchange) {
  if (HasPassed(exchange.deadline())) return TimedOut();
  absl::Status status =
      Call(RequestOf(exchange), &ResponseOf(exchange), exchange.deadline());
  exchange.set_outcome(OutcomeOf(status));
  return status;
}

void GrpcConnection::Start(Exchange& exchange, Done done) {
  std::call_once(reader_started_, [this] {
    queue_ = std::make_unique<GrpcQueue>();
    reader_ = StartThread([this] { Read(); });
  });
  auto* const call = new StartedCall;
  call->exchange = &exchange;
  call->done = std::move(done);
  Channel()->Start(*call, RequestOf(exchange), ResponseOf(exchange),
                   exchange.deadline(), *queue_);
}

void GrpcConnection::Read() {
  void* tag;
  for (bool ok; queue_->Next(&tag, &ok);) {
    const std::unique_ptr<StartedCall> call(
        static_cast<StartedCall*>(static_cast<GrpcCall*>(tag)));
    absl::Status status = call->Result();
    call->exchange->set_outcome(OutcomeOf(status));
    call->done(std::move(status));
  }
}

std::shared_ptr<GrpcChannel> GrpcConnection::Channel(size_t index) {
  const Lock lock(mutex_);
  std::shared_ptr<GrpcChannel>& channel = channels_[index % channels_.size()];
  if (channel == nullptr)
    channel = std::make_shared<GrpcChannel>(endpoint_, settings_);
  return channel;
}

void GrpcConnection::HangUp(size_t first) {
  const Lock lock(mutex_);
  for (size_t i = first; i < channels_.size(); ++i) channels_[i] = nullptr;
}

}  // namespace remul::internal
