#include "client/cpp/session.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/fleet.h"
#include "client/cpp/grpc_lane.h"
#include "client/cpp/local_lane.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

// How many submitted calls may be copying or streaming large arrays at once.
constexpr int kWorkers = 8;

// True while this thread ends a submitted call. It may be the one that reads
// replies, so it must not wait for any.
thread_local bool finishing = false;

absl::Status CheckMayBlock() {
  if (!finishing) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "a callback may not make a blocking call; use Submit");
}

// True if the request may have failed only because a name that it follows now
// has another shape.
bool MayBeStale(const absl::Status& failure, const Request& request) {
  return !request.followers().empty() && (absl::IsFailedPrecondition(failure) ||
                                          absl::IsInvalidArgument(failure));
}

}  // namespace

Session::Session(std::weak_ptr<Fleet> fleet, Endpoint endpoint,
                 std::shared_ptr<const Settings> settings)
    : fleet_(std::move(fleet)),
      endpoint_(std::move(endpoint)),
      settings_(std::move(settings)),
      options_(settings_->options),
      arrays_(std::make_shared<SharedArrays>()),
      grpc_(GrpcConnection::Create(endpoint_, *settings_)) {}

std::string Session::instance() const {
  const Lock lock(mutex_);
  return instance_;
}

void Session::AwaitIdle() const {
  for (int count = in_flight_; count > 0; count = in_flight_)
    in_flight_.wait(count);
}

void Session::Close(bool retired) {
  retired_ = retired;
  for (int count = 0; !in_flight_.compare_exchange_strong(
           count, std::numeric_limits<int>::min());
       count = 0) {
    in_flight_.wait(count);
  }
  timer_ = nullptr;
  workers_ = nullptr;
  std::shared_ptr<Lane> lane;
  {
    const Lock lock(mutex_);
    lane.swap(lane_);
  }
  if (lane != nullptr) lane->Close();
  grpc_ = nullptr;
}

absl::Status Session::Enter() {
  if (in_flight_++ >= 0) return absl::OkStatus();
  --in_flight_;
  if (retired_) {
    return absl::UnavailableError(
        absl::StrCat("the daemon at ", endpoint_.ToString(), " has gone"));
  }
  return absl::FailedPreconditionError(
      "the client that made this tensor is gone");
}

void Session::Leave() {
  if (--in_flight_ == 0) in_flight_.notify_all();
}

absl::Status Session::Run(const Errand& errand) {
  REMUL_RETURN_IF_ERROR(CheckMayBlock());
  Remedies remedies;
  if (absl::Status status = Enter(); !status.ok())
    return FailOver(std::move(status), errand, remedies);
  const absl::Cleanup leave = [this] { Leave(); };
  absl::Status status = Attempt(errand, remedies);
  return status.ok() ? status : FailOver(std::move(status), errand, remedies);
}

absl::Status Session::Attempt(const Errand& errand, Remedies& remedies) {
  const Deadline deadline = errand.deadline;
  while (true) {
    if (HasPassed(deadline)) return TimedOut();
    REMUL_ASSIGN_OR_RETURN(const std::shared_ptr<Lane> lane, GetLane(deadline));
    Request request(deadline, lane->repeats(), &remedies.snapshots);
    absl::Status status = errand.encode(request);
    if (status.ok()) status = lane->Run(request);
    if (status.ok()) {
      request.NoteGenerations();
      return errand.decode(*this, request);
    }
    REMUL_RETURN_IF_ERROR(Remedy(std::move(status), *lane, request, remedies));
  }
}

absl::Status Session::FailOver(absl::Status outcome, Errand errand,
                               const Remedies& remedies) {
  if (!absl::IsUnavailable(outcome)) return outcome;
  const std::shared_ptr<Fleet> fleet = fleet_.lock();
  if (fleet == nullptr) return outcome;
  fleet->NoteLost(*this);
  if (!errand.needs || remedies.left_trace) return outcome;
  Session* other = fleet->Replace(*this, (*errand.needs)(), errand.deadline);
  if (other == nullptr) return outcome;
  errand.needs.reset();
  return other->Run(errand);
}

absl::Status Session::Remedy(absl::Status failure, const Lane& lane,
                             Request& request, Remedies& remedies) {
  if (options_.retry) {
    if (const auto next = remedies.backoff.Next(failure, request.deadline())) {
      std::this_thread::sleep_until(*next);
      return absl::OkStatus();
    }
  }
  if (absl::IsUnavailable(failure))
    remedies.left_trace |= !request.LeftNoTrace();
  if (absl::IsUnavailable(failure) &&
      !std::exchange(remedies.reconnected, true)) {
    if (request.fate() == Fate::kNotStarted) return absl::OkStatus();
    // gRPC cannot tell whether a call met a connection that had died long
    // before. But if another instance answers now, nothing of the call is left:
    // it changed no name, and has not touched the caller's memory.
    if (lane.transport() == Transport::kGrpc && !request.ChangesNames()) {
      const auto next = GetLane(request.deadline());
      if (next.ok() && (*next)->server().instance() != lane.server().instance())
        return absl::OkStatus();
    }
  }
  if (!MayBeStale(failure, request)) return failure;
  // Holding what each name has now means that the next attempt cannot be stale.
  bool held_more = false;
  for (Stored* follower : request.followers()) {
    std::shared_ptr<Stored>& held = remedies.snapshots[follower->name()];
    if (held == nullptr) {
      REMUL_ASSIGN_OR_RETURN(held,
                             Stored::Find(*this, follower->name(),
                                          /*hold=*/true, request.deadline()));
      held_more = true;
    }
    follower->set_version(held->version());
  }
  return held_more ? absl::OkStatus() : failure;
}

void Session::Admit(Deadline deadline, AsyncCall* call) {
  if (absl::Status status = Enter(); !status.ok()) {
    call->Finish(std::move(status));
    return Destroy(call);
  }
  call->deadline_ = deadline;
  if (finishing) return Post([this, call] { Start(call); });
  Start(call);
}

void Session::Start(AsyncCall* call) {
  // The call may end, and drop its own reference, while the lane still runs.
  const std::shared_ptr<Lane> lane = call->lane_ = WorkingLane();
  if (lane != nullptr) {
    Request& request = call->request_.emplace(call->deadline_, lane->repeats());
    if (absl::Status status = call->Encode(request); !status.ok())
      return Resolve(call, std::move(status));
    if (lane->Start(request, [this, call](absl::Status status) {
          Resolve(call,
                  call->lane_->Collect(*call->request_, std::move(status)));
        }))
      return;
    call->request_.reset();
  }
  Post([this, call] { Continue(call, absl::OkStatus()); });
}

void Session::Resolve(AsyncCall* call, absl::Status status) {
  Request& request = *call->request_;
  if (status.ok()) {
    request.NoteGenerations();
    status = call->Decode(*this, request);
  } else if (Defer(call, status)) {
    return;
  } else if (absl::IsUnavailable(status) || MayBeStale(status, request)) {
    return Post([this, call, status] { Continue(call, status); });
  }
  Finish(call, std::move(status));
}

bool Session::Defer(AsyncCall* call, const absl::Status& failure) {
  if (!options_.retry) return false;
  const auto next = call->backoff_.Next(failure, call->deadline_);
  if (!next) return false;
  call->request_.reset();
  std::call_once(timer_made_, [this] { timer_ = std::make_unique<Timer>(); });
  // Close must not end the timer while this thread is still inside it.
  ++in_flight_;
  timer_->At(*next, [this, call] { Start(call); });
  Leave();
  return true;
}

// `failure` is that of the last attempt, or OK if there was none.
void Session::Continue(AsyncCall* call, absl::Status failure) {
  const auto encode = [call](Request& request) {
    return call->Encode(request);
  };
  const auto decode = [call](Session& session, Request& request) {
    return call->Decode(session, request);
  };
  const auto needs = [call] { return call->needs(); };
  Errand errand{call->deadline_, encode, decode, needs};
  Remedies remedies{.backoff = call->backoff_};
  absl::Status status = std::move(failure);

  // Each of many calls is not to wait in turn for a daemon known to be lost.
  const std::shared_ptr<Fleet> fleet = fleet_.lock();
  if (fleet->IsLost(*this) &&
      (status.ok() ||
       (absl::IsUnavailable(status) && call->request_->LeftNoTrace()))) {
    if (Session* other = fleet->Replace(*this, needs(), errand.deadline)) {
      errand.needs.reset();
      return Finish(call, other->Run(errand));
    }
  }
  if (!status.ok())
    status = Remedy(std::move(status), *call->lane_, *call->request_, remedies);
  if (status.ok()) status = Attempt(errand, remedies);
  status = FailOver(std::move(status), errand, remedies);
  remedies.snapshots.clear();
  Finish(call, std::move(status));
}

void Session::Finish(AsyncCall* call, absl::Status status) {
  const bool was_finishing = std::exchange(finishing, true);
  call->Finish(std::move(status));
  Destroy(call);
  finishing = was_finishing;
  Leave();
}

void Session::Destroy(AsyncCall* call) {
  void* const memory = dynamic_cast<void*>(call);
  std::destroy_at(call);
  calls_.Return(memory);
}

void Session::Post(absl::AnyInvocable<void()> task) {
  std::call_once(workers_made_,
                 [this] { workers_ = std::make_unique<ThreadPool>(kWorkers); });
  // Close must not end the pool while this thread is still inside it.
  ++in_flight_;
  workers_->Post(std::move(task));
  Leave();
}

absl::StatusOr<Array> Session::Empty(const Geometry& geometry,
                                     Deadline deadline) {
  REMUL_RETURN_IF_ERROR(CheckMayBlock());
  REMUL_RETURN_IF_ERROR(Enter());
  const absl::Cleanup leave = [this] { Leave(); };
  absl::StatusOr<Array> array;
  const auto attempt = [&]() -> absl::Status {
    REMUL_ASSIGN_OR_RETURN(const std::shared_ptr<Lane> lane, GetLane(deadline));
    array = lane->Empty(geometry, deadline);
    return array.status();
  };
  absl::Status status = Insist(options_.retry, deadline, attempt);
  if (absl::IsUnavailable(status))
    status = Insist(options_.retry, deadline, attempt);
  if (!status.ok()) return status;
  return array;
}

void Session::Discard(const std::string& handle) {
  if (!Enter().ok()) return;
  auto discard = [this, handle] {
    if (const std::shared_ptr<Lane> lane = WorkingLane()) {
      const Deadline deadline = SteadyClock::now() + kGrace;
      Insist(/*retry=*/true, deadline, [&] {
        Request request(deadline);
        request.message().mutable_delete_tensor()->mutable_tensor()->set_handle(
            handle);
        return lane->Run(request);
      }).IgnoreError();
    }
    Leave();
  };
  finishing ? Post(std::move(discard)) : discard();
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
        " at ", options_.socket.empty() ? grpc_->address() : options_.socket));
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
    return OpenLocalLane(socket, instance, *settings_, arrays_, *grpc_,
                         deadline);
  };
  if (settings_->socket_alone()) return open_local(options_.socket, "");
  REMUL_ASSIGN_OR_RETURN(v1::GetServerInfoResponse server,
                         grpc_->Describe(deadline));
  if (options_.transport != Transport::kGrpc) {
    auto lane = open_local(
        options_.socket.empty() ? server.socket_path() : options_.socket,
        server.instance());
    if (lane.ok() || options_.transport == Transport::kLocal) return lane;
  }
  return MakeGrpcLane(*grpc_, std::move(server));
}

}  // namespace remul::internal
