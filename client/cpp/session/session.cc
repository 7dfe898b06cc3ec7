#include "client/cpp/session/session.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/request/ops.h"
#include "client/cpp/request/programs.h"
#include "client/cpp/transport/grpc/lane.h"
#include "client/cpp/transport/local/lane.h"
#include "common/status_macros.h"
#include "common/wire.h"

namespace remul::internal {

namespace {

// True while this thread is in a lane.
thread_local bool in_lane = false;

// As many as fit a packet of the local lane.
constexpr size_t kHandlesPerCall = 1500;

}  // namespace

Session::Session(Endpoint endpoint, std::shared_ptr<const Settings> settings)
    : endpoint_(std::move(endpoint)),
      settings_(std::move(settings)),
      options_(settings_->options),
      arrays_(std::make_shared<SharedArrays>()),
      grpc_(std::make_unique<GrpcConnection>(endpoint_, *settings_)) {
  background_.Post([this] { Tidy(); });
}

Session::~Session() = default;

absl::Status Session::CheckMayBlock() const {
  if (in_callback) {
    return absl::FailedPreconditionError(
        "a callback may not make a blocking call; use Submit");
  }
  if (in_lane) {
    return absl::FailedPreconditionError(
        "a signal's handler may not make a call during another");
  }
  return process_.Check();
}

void Session::CheckFrozen(bool may_freeze) {
  const std::lock_guard pinging(pinging_);
  if (in_flight_ < 0 || (in_flight_ == 0 && !frozen_)) return;
  // The silence of one ping may be this process's own.
  const auto silent = [this] {
    return absl::IsDeadlineExceeded(
        grpc_->Describe(Sooner(std::chrono::seconds(2))).status());
  };
  frozen_ = may_freeze && silent() && (frozen_ || silent());
  if (frozen_) lost_ = true;
  if (const std::shared_ptr<Lane> lane = WorkingLane())
    lane->SetFrozen(frozen_);
}

std::string Session::instance() const {
  // A child may find the mutex held for good. It then goes by the address.
  if (process_.forked()) return "";
  const Lock lock(mutex_);
  return instance_;
}

void Session::Close(bool retired) {
  retired_ = retired;
  background_.Stop();
  for (int count = 0; !in_flight_.compare_exchange_strong(
           count, std::numeric_limits<int>::min());
       count = 0) {
    in_flight_.wait(count);
  }
  std::shared_ptr<Lane> lane;
  {
    const Lock lock(mutex_);
    lane.swap(lane_);
  }
  if (lane != nullptr) lane->Close();
  const std::lock_guard pinging(pinging_);
  grpc_ = nullptr;
}

absl::Status Session::Enter() {
  if (in_flight_++ >= 0) return absl::OkStatus();
  --in_flight_;
  if (retired_) {
    return absl::UnavailableError(
        absl::StrCat("the daemon at ", endpoint_.ToString(), " has gone"));
  }
  return ClientGone();
}

void Session::Leave() {
  if (--in_flight_ == 0) in_flight_.notify_all();
}

absl::Status Session::Run(PendingCall& call) {
  REMUL_RETURN_IF_ERROR(CheckMayBlock());
  REMUL_RETURN_IF_ERROR(Enter());
  const absl::Cleanup leave = [this] { Leave(); };
  absl::Status status;
  do {
    status = PrepareRetry(call);
    if (status.ok()) status = Attempt(call);
  } while (call.action_ != RetryAction::kNone);
  if (absl::IsUnavailable(status)) lost_ = true;
  return status;
}

bool Session::Start(PendingCall& call) {
  call.Restart();
  // The call may end, and drop its own reference, while the lane still runs.
  const std::shared_ptr<Lane> lane = call.lane_ = WorkingLane();
  if (lane == nullptr || !releases_.empty() || HasPassed(call.deadline_) ||
      !Enter().ok())
    return false;
  Request& request =
      call.request_.emplace(call, call.deadline_, call.snapshots_);
  request.set_done([this, &call](absl::Status status) {
    status = Conclude(call, std::move(status));
    Leave();
    call.OnAnswer(std::move(status));
  });
  if (lane->Start(request)) return true;
  Leave();
  return false;
}

absl::Status Session::Attempt(PendingCall& call) {
  if (HasPassed(call.deadline_)) return TimedOut();
  REMUL_ASSIGN_OR_RETURN(call.lane_, GetLane(call.deadline_));
  FlushReleases(call.deadline_);
  Request& request =
      call.request_.emplace(call, call.deadline_, call.snapshots_);
  in_lane = true;
  const absl::Cleanup leave = [] { in_lane = false; };
  return Conclude(call, call.Send(*call.lane_, request));
}

absl::Status Session::Conclude(PendingCall& call, absl::Status status) {
  Request& request = *call.request_;
  for (const std::string& handle : request.temporaries()) Release(handle);
  if (!status.ok() && request.outcome() == CallOutcome::kUnknown) {
    for (const std::string& handle : request.chosen_handles()) Release(handle);
  }
  if (status.ok()) {
    request.NoteGenerations();
    call.Decode(*this, request);
    return status;
  }
  const std::optional<Deadline> next =
      call.backoff_.Next(status, call.deadline_);
  if (next && options_.retry) {
    call.action_ = RetryAction::kWait;
    call.retry_time_ = *next;
  } else if (absl::IsUnavailable(status)) {
    call.action_ = RetryAction::kReconnect;
    call.left_trace_ |= !request.LeftNoTrace();
  } else if ((!request.followers().empty() || request.program() != nullptr) &&
             (absl::IsFailedPrecondition(status) ||
              absl::IsInvalidArgument(status))) {
    call.action_ = RetryAction::kRefresh;
  }
  return call.failure_ = std::move(status);
}

absl::Status Session::PrepareRetry(PendingCall& call) {
  const RetryAction action = std::exchange(call.action_, RetryAction::kNone);
  if (action == RetryAction::kNone) return absl::OkStatus();
  Request& request = *call.request_;
  bool again = false;
  if (action == RetryAction::kWait) {
    std::this_thread::sleep_until(call.retry_time_);
    again = true;
  } else if (action == RetryAction::kRefresh) {
    REMUL_ASSIGN_OR_RETURN(again, Refresh(call));
  } else if (!std::exchange(call.reconnected_, true)) {
    again = request.outcome() == CallOutcome::kNotStarted;
    // gRPC cannot tell whether a call met a connection that had died long
    // before. But if another instance answers now, nothing of the call is left:
    // it changed no name, and has not touched the caller's memory.
    if (!again && call.lane_->transport() == Transport::kGrpc &&
        !request.ChangesNames())
      again = Reach(call.deadline_).ok() &&
              instance() != call.lane_->server().instance();
  }
  return again ? absl::OkStatus() : call.failure_;
}

absl::StatusOr<bool> Session::Refresh(PendingCall& call) {
  Request& request = *call.request_;
  bool again = false;
  // With what each name has now held, the next attempt cannot be stale.
  for (TensorRef* follower : request.followers()) {
    std::shared_ptr<TensorRef>& held = call.snapshots_[follower->name()];
    if (held == nullptr) {
      REMUL_ASSIGN_OR_RETURN(
          held, Find(follower->name(), /*hold=*/true, call.deadline_));
      again = true;
    }
    follower->set_version(held->version());
  }
  // A program cannot be held, so one that keeps changing is given up on.
  constexpr int kMostChanges = 8;
  if (ProgramRef* const program = request.program()) {
    REMUL_ASSIGN_OR_RETURN(const auto now,
                           FindProgram(program->name(), call.deadline_));
    // It may also have changed and changed back.
    const bool changed =
        now->info()->signature != request.program_info()->signature ||
        (absl::IsFailedPrecondition(call.failure_) &&
         call.program_changes_ == 0);
    program->set_info(now->info());
    program->set_generation(now->generation());
    again |= changed && ++call.program_changes_ <= kMostChanges;
  }
  return again;
}

absl::StatusOr<std::shared_ptr<TensorRef>> Session::Refer(
    const v1::TensorInfo& info) {
  REMUL_ASSIGN_OR_RETURN(const Layout layout, FromWire(info.layout()));
  return std::make_shared<TensorRef>(shared_from_this(), info,
                                     Geometry(layout.dtype(), layout.shape()));
}

absl::StatusOr<std::shared_ptr<TensorRef>> Session::Find(
    const std::string& name, bool hold, Deadline deadline) {
  REMUL_RETURN_IF_ERROR(CheckText("name", name));
  MessageCall stat(deadline);
  stat.message.mutable_stat_tensor()->mutable_tensor()->set_name(name);
  stat.message.mutable_stat_tensor()->set_hold(hold);
  REMUL_RETURN_IF_ERROR(Run(stat));
  return Refer(stat.response.stat_tensor().tensor());
}

absl::StatusOr<std::shared_ptr<ProgramRef>> Session::FindProgram(
    const std::string& name, Deadline deadline) {
  REMUL_RETURN_IF_ERROR(CheckText("name", name));
  MessageCall stat(deadline);
  stat.message.mutable_stat_program()->set_name(name);
  REMUL_RETURN_IF_ERROR(Run(stat));
  return ReferTo(shared_from_this(), stat.response.stat_program().program());
}

void Session::Release(const std::string& handle) {
  if (in_flight_ >= 0 && !process_.forked() && releases_.Add(handle))
    background_.Post([this] { FlushReleases(Sooner(kGrace)); });
}

void Session::FlushReleases(Deadline deadline) {
  if (releases_.empty()) return;
  std::shared_ptr<Lane> lane;
  {
    const Lock lock(mutex_);
    lane = lane_;
  }
  // A lost local lane has taken its tensors along, but gRPC may get through
  // again.
  if (lane == nullptr ||
      (lane->broken() && lane->transport() == Transport::kLocal))
    return;
  const bool together = lane->Offers("handles");
  const auto release = [&](std::span<const std::string> handles) {
    MessageCall call(deadline);
    if (together) {
      call.message.mutable_delete_tensor()->mutable_handles()->Add(
          handles.begin(), handles.end());
    } else {
      call.message = Deletion(handles.front());
    }
    const absl::Status status = CallWithRetries(/*retry=*/true, deadline, [&] {
      Request request(call, deadline, call.snapshots_);
      return lane->Run(request);
    });
    return !absl::IsDeadlineExceeded(status) && !absl::IsUnavailable(status) &&
           !absl::IsResourceExhausted(status);
  };
  releases_.Flush(release, together ? kHandlesPerCall : 1, deadline);
}

void Session::Tidy() {
  FlushReleases(Sooner(kGrace));
  if (const std::shared_ptr<Lane> lane = WorkingLane()) lane->Age();
  grpc_->staging()->Age();
  grpc_->bulk().Age();
  background_.Post([this] { Tidy(); }, Sooner(StagingPool::kTick));
}

std::shared_ptr<Lane> Session::WorkingLane() {
  const Lock lock(mutex_);
  return lane_ != nullptr && !lane_->broken() ? lane_ : nullptr;
}

absl::StatusOr<std::shared_ptr<Lane>> Session::GetLane(Deadline deadline) {
  if (std::shared_ptr<Lane> lane = WorkingLane()) return lane;
  const Deadline limit = std::min(deadline, After(options_.timeout));
  const std::unique_lock connecting(connecting_, limit);
  if (std::shared_ptr<Lane> lane = WorkingLane()) return lane;
  absl::StatusOr<std::shared_ptr<Lane>> lane =
      connecting ? Connect(limit) : TimedOut();
  if (absl::IsDeadlineExceeded(lane.status()) && limit < deadline) {
    return absl::UnavailableError(absl::StrCat(
        "remuld did not answer within ", absl::FormatDuration(options_.timeout),
        " at ",
        options_.socket.empty() ? endpoint_.ToString() : options_.socket));
  }
  if (!lane.ok()) return lane;
  std::shared_ptr<Lane> old = *lane;
  transport_ = old->transport();
  {
    const Lock lock(mutex_);
    instance_ = old->server().instance();
    old.swap(lane_);
  }
  if (old != nullptr) old->Close();
  return lane;
}

absl::StatusOr<std::shared_ptr<Lane>> Session::Connect(Deadline deadline) {
  const auto open_local = [&](const std::string& socket,
                              const std::string& instance) {
    return OpenLocalLane(socket, instance, settings_->token, arrays_, *grpc_,
                         deadline);
  };
  if (settings_->socket_alone()) return open_local(options_.socket, "");
  absl::StatusOr<v1::GetServerInfoResponse> server = grpc_->Describe(deadline);
  if (options_.transport == Transport::kGrpc) {
    if (!server.ok()) return server.status();
  } else if (server.ok()) {
    const std::string& socket =
        options_.socket.empty() ? server->socket_path() : options_.socket;
    auto lane = open_local(socket, server->instance());
    if (lane.ok()) RememberSocket(endpoint_.target, socket);
    if (lane.ok() || options_.transport == Transport::kLocal) return lane;
  } else {
    // A forked child cannot ask, but its parent may have.
    const std::string socket = RememberedSocket(endpoint_.target);
    if (!absl::IsFailedPrecondition(server.status()) || socket.empty())
      return server.status();
    return open_local(socket, "");
  }
  return MakeGrpcLane(*grpc_, *std::move(server));
}

}  // namespace remul::internal
