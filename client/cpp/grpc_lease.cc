#include "client/cpp/grpc_lease.h"

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "common/status_macros.h"

namespace remul::internal {

using std::chrono::milliseconds;

// One OpenLease call.
class GrpcLease::Stream {
 public:
  explicit Stream(std::shared_ptr<GrpcChannel> channel)
      : channel_(std::move(channel)) {}
  ~Stream() {
    context_.TryCancel();
    HasEnded(kNever);
  }

  // Must be called, once.
  absl::StatusOr<std::string> Open(const std::string& lease,
                                   Deadline deadline) {
    v1::OpenLeaseRequest request;
    request.set_lease(lease);
    v1::OpenLeaseResponse response;
    channel_->Prepare(context_, kNever);
    reader_ = channel_->stub.AsyncOpenLease(&context_, request, &queue_, this);
    bool opened = Await(deadline);
    if (opened) {
      reader_->Read(&response, this);
      opened = Await(deadline);
    }
    reader_->Finish(&status_, this);
    if (opened) return response.lease();
    HasEnded(kNever);
    if (HasPassed(deadline)) return TimedOut();
    if (!status_.ok()) return FromGrpc(status_, context_);
    return absl::UnavailableError("the server gave no lease");
  }

  bool HasEnded(Deadline wait_until) {
    void* tag;
    bool ok;
    ended_ = ended_ || queue_.AsyncNext(&tag, &ok, ToGrpc(wait_until)) ==
                           GrpcQueue::GOT_EVENT;
    return ended_;
  }

 private:
  // The stream itself has no deadline, so each step of opening it has.
  bool Await(Deadline deadline) {
    void* tag;
    bool ok;
    if (queue_.AsyncNext(&tag, &ok, ToGrpc(deadline)) == GrpcQueue::GOT_EVENT)
      return ok;
    context_.TryCancel();
    queue_.Await();
    return false;
  }

  const std::shared_ptr<GrpcChannel> channel_;
  GrpcQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReader<v1::OpenLeaseResponse>> reader_;
  grpc::Status status_;
  bool ended_ = false;
};

GrpcLease::GrpcLease(std::function<std::shared_ptr<GrpcChannel>()> channel)
    : channel_(std::move(channel)) {}

GrpcLease::~GrpcLease() {
  watcher_ = {};
  if (id_.empty()) return;
  v1::CloseLeaseRequest request;
  request.set_lease(id_);
  v1::CloseLeaseResponse response;
  // Failing that, the lease ends a grace time after its stream.
  CallUnary(*channel_(), &v1::GemmService::Stub::CloseLease, request, &response,
            SteadyClock::now() + kGrace)
      .IgnoreError();
}

absl::StatusOr<std::string> GrpcLease::Get(milliseconds grace,
                                           Deadline deadline) {
  const std::unique_lock lock(mutex_, deadline);
  if (!lock) return TimedOut();
  period_ = std::clamp(grace / 4, milliseconds(10), milliseconds(1000));
  REMUL_RETURN_IF_ERROR(Resume(SteadyClock::now(), deadline));
  if (id_.empty()) REMUL_RETURN_IF_ERROR(Open(deadline));
  if (!watcher_.joinable()) {
    watcher_ =
        std::jthread([this](const std::stop_token& stop) { Watch(stop); });
  }
  return id_;
}

absl::Status GrpcLease::Open(Deadline deadline) {
  auto stream = std::make_unique<Stream>(channel_());
  REMUL_ASSIGN_OR_RETURN(id_, stream->Open(id_, deadline));
  stream_ = std::move(stream);
  return absl::OkStatus();
}

absl::Status GrpcLease::Resume(Deadline look_until, Deadline deadline) {
  if (id_.empty() || !stream_->HasEnded(look_until)) return absl::OkStatus();
  absl::Status status = Open(deadline);
  if (!absl::IsNotFound(status)) return status;
  id_.clear();
  return absl::OkStatus();
}

void GrpcLease::Watch(const std::stop_token& stop) {
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex_);
  while (!stopped.wait_for(lock, stop, period_,
                           [&] { return stop.stop_requested(); })) {
    const Deadline now = SteadyClock::now();
    Resume(now + milliseconds(1), now + kGrace).IgnoreError();
  }
}

}  // namespace remul::internal
