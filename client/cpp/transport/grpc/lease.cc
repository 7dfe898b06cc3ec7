// The lease of a GrpcConnection. A thread looks at its stream a few times
// within the server's grace time, and resumes it if the stream has broken. It
// does not wait on the stream, since it would then do gRPC's polling and hand
// every reply to its caller.

#include <algorithm>
#include <utility>

#include "client/cpp/transport/grpc/channel.h"
#include "client/cpp/transport/grpc/connection.h"
#include "common/status_macros.h"

namespace remul::internal {

using std::chrono::milliseconds;

absl::StatusOr<std::string> GrpcConnection::Lease(milliseconds grace,
                                                  Deadline deadline) {
  const std::unique_lock lock(lease_mutex_, deadline);
  if (!lock) return TimedOut();
  if (lease_period_ == milliseconds(0)) watcher_.Post([this] { WatchLease(); });
  lease_period_ = std::clamp(grace / 4, milliseconds(10), milliseconds(1000));
  REMUL_RETURN_IF_ERROR(ResumeLease(SteadyClock::now(), deadline));
  if (lease_.empty()) REMUL_RETURN_IF_ERROR(OpenLease(deadline));
  return lease_;
}

absl::Status GrpcConnection::OpenLease(Deadline deadline) {
  auto stream =
      std::make_unique<GrpcStream>(*Channel(), "OpenLease", kNever, deadline);
  v1::OpenLeaseRequest request;
  request.set_lease(lease_);
  stream->WriteOnly(request);
  v1::OpenLeaseResponse response;
  if (!stream->Read(response)) {
    const absl::Status status = stream->Finish();
    if (HasPassed(deadline)) return TimedOut();
    return status.ok() ? absl::UnavailableError("the server gave no lease")
                       : status;
  }
  lease_ = response.lease();
  lease_stream_ = std::move(stream);
  return absl::OkStatus();
}

absl::Status GrpcConnection::ResumeLease(Deadline look_until,
                                         Deadline deadline) {
  if (lease_.empty() || !lease_stream_->HasEnded(look_until))
    return absl::OkStatus();
  absl::Status status = OpenLease(deadline);
  if (!absl::IsNotFound(status)) return status;
  lease_.clear();
  return absl::OkStatus();
}

void GrpcConnection::WatchLease() {
  const std::lock_guard lock(lease_mutex_);
  ResumeLease(Sooner(milliseconds(1)), Sooner(kGrace)).IgnoreError();
  watcher_.Post([this] { WatchLease(); }, Sooner(lease_period_));
}

}  // namespace remul::internal
