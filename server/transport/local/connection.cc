#include "server/transport/local/connection.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/strings/str_format.h"
#include "common/retry.h"
#include "common/status_macros.h"
#include "google/protobuf/arena.h"
#include "server/core/field.h"
#include "server/core/recycler.h"
#include "server/service/decoder.h"
#include "server/transport/descriptors.h"
#include "server/transport/local/packet.h"

namespace remul::server {
namespace {

constexpr std::chrono::microseconds kLongestTimeout = std::chrono::years(1);

// As the same call is named over gRPC.
const char* MethodOf(v1::LocalRequest::CallCase call) {
  switch (call) {
    case v1::LocalRequest::kHello:
      return "Hello";
    case v1::LocalRequest::kIdentify:
      return "Identify";
    case v1::LocalRequest::kRegisterRegion:
      return "RegisterRegion";
    case v1::LocalRequest::kReleaseRegion:
      return "ReleaseRegion";
    case v1::LocalRequest::kExecute:
      return "Execute";
    case v1::LocalRequest::kGetServerInfo:
      return "GetServerInfo";
    case v1::LocalRequest::kGetUsage:
      return "GetUsage";
    case v1::LocalRequest::kStatTensor:
      return "StatTensor";
    case v1::LocalRequest::kListTensors:
      return "ListTensors";
    case v1::LocalRequest::kStatProgram:
      return "StatProgram";
    case v1::LocalRequest::kListPrograms:
      return "ListPrograms";
    case v1::LocalRequest::kDeleteTensor:
      return "DeleteTensor";
    case v1::LocalRequest::kAppendRows:
      return "AppendRows";
    case v1::LocalRequest::kCreateIndex:
      return "CreateIndex";
    case v1::LocalRequest::kStatIndex:
      return "StatIndex";
    case v1::LocalRequest::kListIndexes:
      return "ListIndexes";
    case v1::LocalRequest::kUpdateIndex:
      return "UpdateIndex";
    case v1::LocalRequest::kSearchIndex:
      return "SearchIndex";
    case v1::LocalRequest::kFetchRows:
      return "FetchRows";
    case v1::LocalRequest::kListIds:
      return "ListIds";
    case v1::LocalRequest::kCancel:
    case v1::LocalRequest::kNudge:
    case v1::LocalRequest::CALL_NOT_SET:
      break;
  }
  return "";
}

// The process id is 0 for a client in a namespace that we cannot see into.
Peer PeerOf(int socket) {
  ucred credentials{};
  socklen_t size = sizeof(credentials);
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
  return {.pid = credentials.pid};
}

}  // namespace

struct Connection::Call final {
  // Leaves `block` uninitialised.
  Call() : arena(block, sizeof(block)) {}

  static void* operator new(size_t /*bytes*/) { return Recycler<Call>::Take(); }
  static void operator delete(void* call) { Recycler<Call>::Give(call); }

  // From when it is dispatched. It goes last, with what `context` points to.
  std::shared_ptr<Connection> connection;
  // Enough for the answer to a single product.
  alignas(8) char block[1024];
  google::protobuf::Arena arena;
  v1::LocalRequest& request = *v1::LocalRequest::default_instance().New(&arena);
  v1::LocalResponse& response =
      *v1::LocalResponse::default_instance().New(&arena);
  // In the transport's buffer, until the call is dispatched.
  std::optional<std::string_view> execute;
  std::atomic<bool> cancelled = false;
  CallContext context;
  bool admitted = false;
};

bool Connection::Read(std::span<char> buffer) {
  for (int count = 0; count < kPacketsPerTurn; ++count) {
    absl::StatusOr<Frame> frame = ReceiveFrame(fd_.get(), buffer);
    if (frame.ok() && frame->bytes.empty()) break;
    // No packet passes those put in the ring before it, or a cancel could miss
    // its call.
    if (frame.ok() && has_rings()) {
      const std::optional<int> earlier = ReadRing(Ring::kSlots);
      if (!earlier) return false;
      count += *earlier;
    }
    if (!Handle(std::move(frame))) return false;
  }
  return true;
}

std::optional<int> Connection::ReadRing(int most) {
  std::array<char, Ring::kMostBytes> buffer;
  int count = 0;
  for (; count < most && !reading_paused_; ++count) {
    absl::StatusOr<Frame> frame = rings_->in().Take(buffer);
    if (frame.ok() && frame->bytes.empty()) break;
    if (!Handle(std::move(frame))) return std::nullopt;
  }
  return count;
}

bool Connection::Handle(absl::StatusOr<Frame> frame) {
  if (absl::IsUnavailable(frame.status())) return false;
  auto call = std::make_unique<Call>();
  v1::LocalRequest& request = call->request;
  if (!frame.ok()) {
    Answer(*call, frame.status());
    return false;
  }
  if (!ParseRequest(frame->bytes, request, call->execute) ||
      (request.id() == 0 && !request.has_nudge())) {
    Answer(*call, absl::InvalidArgumentError(
                      "the packet is not a remul.v1.LocalRequest with an id"));
    return false;
  }
  if (request.has_nudge()) return true;
  if (request.has_cancel()) {
    absl::MutexLock lock(&mutex_);
    if (const auto found = calls_.find(request.id()); found != calls_.end())
      found->second->cancelled = true;
    return true;
  }
  call->response.set_id(request.id());
  call->context.caller = caller_;
  call->context.caller.cancelled = &call->cancelled;
  call->context.lease = &lease_;
  call->context.max_response_bytes = kMaxFrameBytes;
  service_.calls().Begin(MethodOf(call->execute ? v1::LocalRequest::kExecute
                                                : request.call_case()),
                         call->context);
  if (request.timeout_us() > 0) {
    call->context.caller.deadline =
        Clock::now() + std::min(std::chrono::microseconds(request.timeout_us()),
                                kLongestTimeout);
  }
  if (const absl::Status status =
          frame->attached_lost ? OutOfDescriptors() : Admit(*call);
      status.ok()) {
    Dispatch(std::move(call), std::move(frame->attached));
  } else {
    Answer(*call, status);
  }
  return true;
}

absl::Status Connection::Admit(Call& call) {
  const v1::LocalRequest& request = call.request;
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  if (revoked()) return call.context.caller.Check({});
  if (!request.has_identify() && request.has_hello() == authenticated()) {
    return absl::FailedPreconditionError(
        "hello must be a connection's first call, and come only once");
  }
  if (request.timeout_us() < 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "timeout_us is %d; it must be zero or more", request.timeout_us()));
  }
  absl::MutexLock lock(&mutex_);
  if (calls_.size() >= kWindow) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%d calls are in flight, which is the window; wait for a response",
        kWindow));
  }
  call.admitted = calls_.emplace(request.id(), &call).second;
  if (call.admitted) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "id is %d, which a call in flight has too", request.id()));
}

void Connection::Dispatch(std::unique_ptr<Call> call, UniqueFd attached) {
  Call& state = *call;
  const CallContext& context = call->context;
  const v1::LocalRequest& request = call->request;
  v1::LocalResponse& response = call->response;
  call->connection = shared_from_this();
  // With one pointer in it, this needs no allocation.
  Done done = [call = std::move(call)](const absl::Status& status) {
    call->connection->Answer(*call, status);
  };
  if (state.execute)
    return service_.ExecuteSerialized(
        context, *state.execute, *response.mutable_execute(), std::move(done));
  const auto unary = [&](auto method, const auto& in, auto* out) {
    service_.Call(method, context, in, *out, std::move(done));
  };
  switch (request.call_case()) {
    case v1::LocalRequest::kExecute:
      return unary(&Service::Execute, request.execute(),
                   response.mutable_execute());
    case v1::LocalRequest::kGetServerInfo:
      return unary(&Service::GetServerInfo, request.get_server_info(),
                   response.mutable_get_server_info());
    case v1::LocalRequest::kGetUsage:
      return unary(&Service::GetUsage, request.get_usage(),
                   response.mutable_get_usage());
    case v1::LocalRequest::kStatTensor:
      return unary(&Service::StatTensor, request.stat_tensor(),
                   response.mutable_stat_tensor());
    case v1::LocalRequest::kListTensors:
      return unary(&Service::ListTensors, request.list_tensors(),
                   response.mutable_list_tensors());
    case v1::LocalRequest::kStatProgram:
      return unary(&Service::StatProgram, request.stat_program(),
                   response.mutable_stat_program());
    case v1::LocalRequest::kListPrograms:
      return unary(&Service::ListPrograms, request.list_programs(),
                   response.mutable_list_programs());
    case v1::LocalRequest::kDeleteTensor:
      return unary(&Service::DeleteTensor, request.delete_tensor(),
                   response.mutable_delete_tensor());
    case v1::LocalRequest::kAppendRows:
      return unary(&Service::AppendRows, request.append_rows(),
                   response.mutable_append_rows());
    case v1::LocalRequest::kCreateIndex:
      return unary(&Service::CreateIndex, request.create_index(),
                   response.mutable_create_index());
    case v1::LocalRequest::kStatIndex:
      return unary(&Service::StatIndex, request.stat_index(),
                   response.mutable_stat_index());
    case v1::LocalRequest::kListIndexes:
      return unary(&Service::ListIndexes, request.list_indexes(),
                   response.mutable_list_indexes());
    case v1::LocalRequest::kUpdateIndex:
      return unary(&Service::UpdateIndex, request.update_index(),
                   response.mutable_update_index());
    case v1::LocalRequest::kSearchIndex:
      return unary(&Service::SearchIndex, request.search_index(),
                   response.mutable_search_index());
    case v1::LocalRequest::kFetchRows:
      return unary(&Service::FetchRows, request.fetch_rows(),
                   response.mutable_fetch_rows());
    case v1::LocalRequest::kListIds:
      return unary(&Service::ListIds, request.list_ids(),
                   response.mutable_list_ids());
    case v1::LocalRequest::kReleaseRegion:
      return unary(&Service::ReleaseRegion, request.release_region(),
                   response.mutable_release_region());
    case v1::LocalRequest::kRegisterRegion:
      return service_.RegisterRegion(
          context, std::move(attached), request.register_region(),
          *response.mutable_register_region(), std::move(done));
    case v1::LocalRequest::kIdentify:
      response.mutable_identify()->set_instance(service_.instance());
      response.mutable_identify()->set_stalled(stalled_ != nullptr &&
                                               *stalled_);
      return done(service_.CheckOpen());
    case v1::LocalRequest::kHello: {
      // The descriptor is closed by the time that the caller hears.
      absl::Status status = Hello(state, std::exchange(attached, {}));
      return done(std::move(status));
    }
    case v1::LocalRequest::kCancel:
    case v1::LocalRequest::kNudge:
    case v1::LocalRequest::CALL_NOT_SET:
      break;
  }
  done(
      absl::InvalidArgumentError("call is missing; see remul.v1.LocalRequest"));
}

absl::Status Connection::Hello(Call& call, const UniqueFd& attached) {
  if (call.request.hello().version() != kLocalLaneVersion) {
    return absl::UnimplementedError(absl::StrFormat(
        "hello.version is %d but this server speaks %d; use gRPC",
        call.request.hello().version(), kLocalLaneVersion));
  }
  REMUL_RETURN_IF_ERROR(In("hello", CheckKnown(call.request.hello())));
  Caller& caller = call.context.caller;
  REMUL_RETURN_IF_ERROR(
      service_.tenants().Authenticate(call.request.hello().token(), caller));
  REMUL_RETURN_IF_ERROR(CheckDescriptorsRemain());
  REMUL_ASSIGN_OR_RETURN(Service::ConnectionSlot slot,
                         service_.ReserveConnection(
                             caller, PeerOf(fd_.get()),
                             call.request.hello().rings() ? Rings::kBytes : 0));
  std::optional<Rings> rings;
  if (call.request.hello().rings()) {
    REMUL_ASSIGN_OR_RETURN(Rings mapped,
                           Rings::Map(attached, Rings::Side::kServer));
    rings.emplace(std::move(mapped));
  }
  v1::HelloResponse& hello = *call.response.mutable_hello();
  REMUL_RETURN_IF_ERROR(
      service_.GetServerInfo(call.context, {}, *hello.mutable_server()));
  v1::OpenLeaseResponse opened;
  REMUL_RETURN_IF_ERROR(service_.OpenLease(call.context, {}, opened));
  caller_.tenant = caller.tenant;
  caller_.credential = caller.credential;
  if (rings) rings_.emplace(*std::move(rings));
  slot_ = std::move(slot);
  lease_ = opened.lease();
  hello.set_lease(lease_);
  hello.set_window(kWindow);
  return absl::OkStatus();
}

void Connection::Answer(Call& call, const absl::Status& status) {
  if (!status.ok()) {
    call.response.mutable_error()->set_code(status.raw_code());
    call.response.mutable_error()->set_message(std::string(status.message()));
    call.response.mutable_error()->set_retry_ms(RetryMs(status));
  }
  if (call.context.id != 0) service_.calls().End(call.context, status);
  absl::FixedArray<char, Ring::kMostBytes> bytes(call.response.ByteSizeLong());
  call.response.SerializeWithCachedSizesToArray(
      reinterpret_cast<uint8_t*>(bytes.data()));
  const std::string_view packet(bytes.data(), bytes.size());
  bool put = false;
  if (call.admitted) {
    absl::MutexLock lock(&mutex_);
    calls_.erase(call.request.id());
    put = has_rings() && rings_->out().Put(packet);
  }
  // If the client has gone, the transport's thread hears of it too.
  if (put) {
    if (rings_->out().NeedsNudge()) SendFrame(fd_.get(), kNudge).IgnoreError();
  } else if (!SendFrame(fd_.get(), packet).value_or(true)) {
    absl::MutexLock lock(&mutex_);
    outbox_.push_back({std::string(packet), std::move(call.context.queued)});
    Watch();
  }
}

void Connection::Flush() {
  absl::MutexLock lock(&mutex_);
  while (!outbox_.empty() &&
         SendFrame(fd_.get(), outbox_.front().packet).value_or(true))
    outbox_.pop_front();
  Watch();
}

void Connection::Watch() {
  reading_paused_ = outbox_.size() > kWindow;
  epoll_event event{.events = (reading_paused_ ? 0U : EPOLLIN) |
                              (outbox_.empty() ? 0U : EPOLLOUT),
                    .data = {.fd = fd_.get()}};
  epoll_ctl(epoll_->get(), EPOLL_CTL_MOD, fd_.get(), &event);
}

void Connection::Close() {
  // The socket stays open until the last call is answered, so that a client
  // never sees its end while the device still writes to a region.
  epoll_ctl(epoll_->get(), EPOLL_CTL_DEL, fd_.get(), nullptr);
  {
    absl::MutexLock lock(&mutex_);
    for (const auto& [id, call] : calls_) call->cancelled = true;
  }
  v1::CloseLeaseRequest request;
  request.set_lease(lease_);
  v1::CloseLeaseResponse response;
  service_.CloseLease({.caller = caller_}, request, response).IgnoreError();
}

}  // namespace remul::server
