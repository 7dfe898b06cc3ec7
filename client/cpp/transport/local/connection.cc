#include "client/cpp/transport/local/connection.h"

#include <google/protobuf/io/coded_stream.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/strings/str_cat.h"
#include "common/cores.h"
#include "common/retry.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

using google::protobuf::io::CodedOutputStream;
using std::chrono::microseconds;

// The server minds deadlines itself, so ours are a backstop and may be coarse.
constexpr std::chrono::milliseconds kTick{20};
// A core that sleeps can take half a millisecond to wake. So with cores to
// spare a caller polls for a while. On a GPU's server it polls for as long as a
// step takes and then naps, which keeps its core ready at little cost.
constexpr microseconds kSpin{300};
constexpr microseconds kGpuSpin{2000};
constexpr microseconds kNap{50};
constexpr std::chrono::milliseconds kNapTime{100};

void AwaitSocket(int socket, int16_t events,
                 std::chrono::nanoseconds most = kTick) {
  pollfd ready{socket, events};
  const timespec timeout{0, most.count()};
  ppoll(&ready, 1, &timeout, nullptr);
}

// The id of a LocalResponse, or of a request of ours; 0 if it has none.
uint64_t IdOf(std::string_view frame) {
  const int size = static_cast<int>(frame.size());
  google::protobuf::io::CodedInputStream input(
      reinterpret_cast<const uint8_t*>(frame.data()), size);
  uint64_t id = 0;
  // The id is customarily first, which saves parsing the rest twice.
  if (input.ReadTag() == NumberTag(v1::LocalResponse::kIdFieldNumber) &&
      input.ReadVarint64(&id))
    return id;
  v1::LocalResponse response;
  return response.ParseFromArray(frame.data(), size) ? response.id() : 0;
}

// The most that WriteHeader writes.
constexpr size_t kHeaderBytes = 22;

// Begins a LocalRequest, and returns where its other fields are to follow.
uint8_t* WriteHeader(uint64_t id, int64_t timeout_us, uint8_t* to) {
  *to = NumberTag(v1::LocalRequest::kIdFieldNumber);
  to = CodedOutputStream::WriteVarint64ToArray(id, to + 1);
  if (timeout_us == 0) return to;
  *to = NumberTag(v1::LocalRequest::kTimeoutUsFieldNumber);
  return CodedOutputStream::WriteVarint64ToArray(timeout_us, to + 1);
}

absl::Status Frozen() {
  return absl::UnavailableError("the server has stopped answering");
}

absl::Status Parse(std::string_view frame, v1::LocalResponse& response) {
  if (!response.ParseFromArray(frame.data(), static_cast<int>(frame.size())))
    return absl::InternalError("the server's reply cannot be read");
  if (!response.has_error()) return absl::OkStatus();
  const int code = response.error().code();
  return WithRetryMs({code > 0 ? static_cast<absl::StatusCode>(code)
                               : absl::StatusCode::kUnknown,
                      response.error().message()},
                     response.error().retry_ms());
}

}  // namespace

absl::StatusOr<std::shared_ptr<LocalConnection>> LocalConnection::Open(
    const std::string& path, const std::string& instance,
    const std::string& token, Deadline deadline) {
  REMUL_ASSIGN_OR_RETURN(UniqueFd socket, ConnectSocket(path));
  REMUL_ASSIGN_OR_RETURN(const UniqueFd memfd,
                         CreateSealedMemfd(Rings::kBytes));
  REMUL_ASSIGN_OR_RETURN(Rings rings, Rings::Map(memfd, Rings::Side::kClient));
  auto connection =
      std::make_shared<LocalConnection>(std::move(socket), std::move(rings));
  const auto check = [&](const std::string& found) {
    if (instance.empty() || found == instance) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat(
        "the server at ", path, " is not the one at the client's address"));
  };
  if (!instance.empty() && !token.empty()) {
    Exchange identify(deadline);
    identify.message().mutable_identify();
    REMUL_RETURN_IF_ERROR(connection->Call(identify));
    REMUL_RETURN_IF_ERROR(check(identify.response().identify().instance()));
  }
  Exchange hello(deadline);
  hello.message().mutable_hello()->set_token(token);
  hello.message().mutable_hello()->set_version(kLocalLaneVersion);
  hello.message().mutable_hello()->set_rings(true);
  REMUL_RETURN_IF_ERROR(connection->Call(hello, memfd.get()));
  connection->hello_ = hello.response().hello();
  REMUL_RETURN_IF_ERROR(check(connection->hello_.server().instance()));
  const auto& devices = connection->hello_.server().devices();
  connection->naps_ =
      connection->spins_ && !devices.empty() && devices[0].kind() != "cpu";
  const Lock lock(connection->mutex_);
  connection->window_ = std::max(connection->hello_.window(), 1);
  return connection;
}

LocalConnection::LocalConnection(UniqueFd socket, Rings rings)
    : socket_(std::move(socket)),
      rings_(std::move(rings)),
      spins_(HasCoresToSpare()),
      reader_(StartThread([this] { Read(); })) {}

absl::Status LocalConnection::Call(Exchange& exchange, int attached) {
  Waiter waiter;
  Send({.exchange = &exchange, .waiter = &waiter}, attached);
  Lock lock(mutex_);
  while (!waiter.finished && leading_) {
    followers_.push_back(&waiter);
    waiter.wake.wait(lock);
    std::erase(followers_, &waiter);
  }
  if (!waiter.finished) Lead(lock, [&] { return waiter.finished; });
  FindLeader();
  return std::move(waiter.status);
}

void LocalConnection::Start(Exchange& exchange, Done done) {
  Send({.exchange = &exchange, .done = std::move(done)}, -1);
  // A leader finds the next one when it stops.
  if (leading_) return;
  const Lock lock(mutex_);
  FindLeader();
}

void LocalConnection::Notify(v1::LocalRequest message) {
  message.set_id(next_id_++);
  const Lock lock(mutex_);
  if (broken_) return;
  notices_.push_back(std::move(message));
  ++unattended_;
  SendNotices();
  FindLeader();
}

void LocalConnection::SetFrozen(bool frozen) {
  const Lock lock(mutex_);
  frozen_ = frozen;
  room_.notify_all();
}

void LocalConnection::Close() {
  {
    const Lock lock(mutex_);
    if (std::exchange(closed_, true)) return;
    broken_ = true;
    wake_reader_.notify_one();
  }
  shutdown(socket_.get(), SHUT_RDWR);
  reader_.join();
}

void LocalConnection::Send(Pending call, int attached) {
  const uint64_t id = next_id_++;
  Exchange& exchange = *call.exchange;
  const Deadline deadline = call.deadline = exchange.deadline();
  microseconds left{0};
  if (deadline != kNever) {
    left = std::chrono::ceil<microseconds>(deadline - SteadyClock::now());
    if (left.count() <= 0) return Finish(call, TimedOut());
  }
  // Once admitted, the exchange may end at any moment.
  const Exchange::Serialized body = exchange.TakeSerialized();
  absl::FixedArray<uint8_t, 1024> frame(
      kHeaderBytes + (body ? body->size() : exchange.message().ByteSizeLong()));
  uint8_t* end = WriteHeader(id, left.count(), frame.data());
  end = body ? static_cast<uint8_t*>(mempcpy(end, body->data(), body->size()))
             : exchange.message().SerializeWithCachedSizesToArray(end);
  const std::string_view packet(reinterpret_cast<const char*>(frame.data()),
                                end - frame.data());
  const absl::StatusOr<bool> put =
      Admit(id, call, attached < 0 ? packet : std::string_view());
  if (!put.ok()) return Finish(call, put.status());
  if (*put) {
    // Shutting down makes the leader end the call.
    if (rings_.out().NeedsNudge() && !SendFrame(socket_.get(), kNudge).ok())
      shutdown(socket_.get(), SHUT_RDWR);
    return;
  }
  absl::Status status = Write(packet, attached, deadline);
  if (status.ok()) return;
  call = Remove(id);
  if (call.exchange != nullptr)
    call.exchange->set_outcome(CallOutcome::kNotStarted);
  Finish(call, std::move(status));
}

absl::StatusOr<bool> LocalConnection::Admit(uint64_t id, Pending& call,
                                            std::string_view frame) {
  Lock lock(mutex_);
  while (!broken_ && !frozen_ && pending_.size() >= window_) {
    if (HasPassed(call.deadline)) return TimedOut();
    room_.wait_until(lock, call.deadline);
  }
  if (broken_) return absl::UnavailableError("the local socket was closed");
  if (frozen_) return Frozen();
  call.exchange->set_outcome(CallOutcome::kUnknown);
  if (call.waiter == nullptr) ++unattended_;
  pending_.emplace(id, std::move(call));
  // The ring is not for use until hello has been answered.
  return hello_.window() > 0 && !frame.empty() && rings_.out().Put(frame);
}

absl::Status LocalConnection::Write(std::string_view frame, int attached,
                                    Deadline deadline) {
  while (true) {
    const absl::StatusOr<bool> sent = SendFrame(socket_.get(), frame, attached);
    if (!sent.ok()) broken_ = true;
    if (!sent.ok() || *sent) return sent.status();
    if (HasPassed(deadline)) return TimedOut();
    if (frozen_) return Frozen();
    AwaitSocket(socket_.get(), POLLOUT);
  }
}

LocalConnection::Pending LocalConnection::Remove(uint64_t id) {
  const Lock lock(mutex_);
  auto entry = pending_.extract(id);
  if (entry.empty()) return {};
  if (entry.mapped().waiter == nullptr) --unattended_;
  SendNotices();
  room_.notify_one();
  return std::move(entry.mapped());
}

void LocalConnection::Finish(Pending& call, absl::Status status) {
  if (call.waiter != nullptr) {
    const Lock lock(mutex_);
    call.waiter->status = std::move(status);
    call.waiter->finished = true;
    call.waiter->wake.notify_one();
  } else if (call.done) {
    call.done(std::move(status));
  }
}

void LocalConnection::SendNotices() {
  while (!notices_.empty() && pending_.size() < window_ &&
         SendFrame(socket_.get(), notices_.front().SerializeAsString())
             .value_or(false)) {
    pending_.try_emplace(notices_.front().id());
    notices_.pop_front();
  }
}

void LocalConnection::FindLeader() {
  if (leading_) return;
  if (!followers_.empty()) {
    followers_.front()->wake.notify_one();
  } else if (unattended_ > 0) {
    wake_reader_.notify_one();
  }
}

void LocalConnection::Read() {
  Lock lock(mutex_);
  while (!closed_ || unattended_ > 0) {
    if (leading_ || unattended_ == 0) {
      // After closing, another leader may end the last call without a word.
      wake_reader_.wait_until(lock,
                              closed_ ? SteadyClock::now() + kTick : kNever);
    } else {
      Lead(lock, [this] { return unattended_ == 0; });
      FindLeader();
    }
  }
}

void LocalConnection::Step() {
  const Deadline start = SteadyClock::now();
  if (start >= next_expiry_check_) {
    next_expiry_check_ = start + kTick;
    return Expire(start);
  }
  const SteadyClock::duration quiet = start - quiet_since_;
  const bool spins = spins_ && quiet < (naps_ ? kGpuSpin : kSpin);
  const bool ring_only = spins && start < socket_due_;
  if (!ring_only) socket_due_ = start + kSocketPeriod;
  const absl::StatusOr<Frame> frame = Receive(ring_only);
  if (!frame.ok()) return Break(frame.status());
  if (!frame->bytes.empty()) {
    quiet_since_ = start;
    if (frame->bytes != kNudge) Dispatch(frame->bytes);
    return;
  }
  if (spins || !rings_.in().PrepareToSleep()) return;
  AwaitSocket(socket_.get(), POLLIN, naps_ && quiet < kNapTime ? kNap : kTick);
}

absl::StatusOr<Frame> LocalConnection::Receive(bool ring_only) {
  // The socket comes first now and then, so that a busy ring cannot starve it.
  if (++looks_ % Ring::kSlots != 0) {
    absl::StatusOr<Frame> frame = rings_.in().Take(buffer_);
    if (ring_only || !frame.ok() || !frame->bytes.empty()) return frame;
  }
  absl::StatusOr<Frame> frame = ReceiveFrame(socket_.get(), buffer_);
  if (frame.ok()) return frame;
  // What the server answered before it went still counts.
  absl::StatusOr<Frame> last = rings_.in().Take(buffer_);
  return last.ok() && !last->bytes.empty() ? std::move(last) : std::move(frame);
}

void LocalConnection::Dispatch(std::string_view frame) {
  const uint64_t id = IdOf(frame);
  if (id == 0) {
    v1::LocalResponse complaint;
    return Break(Parse(frame, complaint));
  }
  Pending call = Remove(id);
  if (call.exchange == nullptr) return;
  call.exchange->set_outcome(CallOutcome::kAnswered);
  // A Done has ended before the next reply is read; a waiter may not have.
  if (v1::LocalResponse* reply = call.done ? replies_.Read(frame) : nullptr) {
    call.exchange->LendResponse(*reply);
    return Finish(call, absl::OkStatus());
  }
  absl::Status status = Parse(frame, call.exchange->response());
  if (call.cancelled && absl::IsCancelled(status)) status = TimedOut();
  Finish(call, std::move(status));
}

void LocalConnection::Expire(Deadline now) {
  const bool frozen = frozen_;
  std::vector<Pending> abandoned;
  {
    const Lock lock(mutex_);
    SendNotices();
    for (auto& [id, call] : pending_) {
      if (call.exchange == nullptr || (!frozen && now < call.deadline))
        continue;
      if (!call.cancelled) {
        v1::LocalRequest cancel;
        cancel.set_id(id);
        cancel.mutable_cancel();
        call.cancelled = SendFrame(socket_.get(), cancel.SerializeAsString())
                             .value_or(false);
      }
      if (!frozen && now - call.deadline < kGrace) continue;
      // It keeps its place in the window until the server answers.
      if (call.waiter != nullptr) ++unattended_;
      abandoned.push_back(std::exchange(call, {}));
    }
  }
  for (Pending& call : abandoned) Finish(call, frozen ? Frozen() : TimedOut());
}

void LocalConnection::Break(const absl::Status& why) {
  shutdown(socket_.get(), SHUT_RDWR);
  absl::flat_hash_map<uint64_t, Pending> lost;
  {
    const Lock lock(mutex_);
    broken_ = true;
    lost.swap(pending_);
    rings_.out().Withdraw([&](std::string_view frame) {
      const auto call = lost.find(IdOf(frame));
      if (call != lost.end() && call->second.exchange != nullptr)
        call->second.exchange->set_outcome(CallOutcome::kNotStarted);
    });
    notices_.clear();
    unattended_ = 0;
    room_.notify_all();
  }
  for (auto& [id, call] : lost) {
    Finish(call, absl::UnavailableError(
                     absl::StrCat("the server was lost: ", why.message())));
  }
}

}  // namespace remul::internal
