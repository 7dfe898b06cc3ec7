// Fuzzes an ExecuteStream call, and the bytes of a bulk connection. An input is
// a request, then "\n--\n" and what the caller of its first carrier sends, with
// 32 T's for the ticket. Every other carrier behaves.

#include <sys/socket.h>

#include <array>
#include <cstring>
#include <future>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "server/transport/bulk/connection.h"
#include "tests/fuzz/rig.h"

namespace remul::server {
namespace {

void Behave(Carrier& carrier) {
  if (!carrier.TakeOutgoing().empty()) carrier.Sent(/*all=*/true);
  if (const HostMemory room = carrier.Expected(); room.size > 0) {
    std::memset(room.data.get(), '?', room.size);
    carrier.Received(room.size);
  }
}

// A bulk connection whose caller sends given bytes, and reads all.
class Script {
 public:
  Script(Service& service, std::string bytes) : bytes_(std::move(bytes)) {
    std::array<int, 2> ends{};
    Require(
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0,
        "there are sockets");
    own_ = UniqueFd(ends[0]);
    connection_.emplace(
        UniqueFd(ends[1]), service, [](Caller) { return true; }, [] {});
  }

  void Step() {
    if (!connection_) return;
    // In words, as a caller would that waits for each answer.
    const size_t count = std::min<size_t>(bytes_.size(), 32);
    if (send(own_.get(), bytes_.data(), count, MSG_NOSIGNAL) > 0)
      bytes_.erase(0, count);
    if (connection_->Serve() == BulkConnection::Next::kClose)
      connection_.reset();
    std::array<char, 4096> ignored;
    while (recv(own_.get(), ignored.data(), ignored.size(), 0) > 0) {
    }
  }

 private:
  std::string bytes_;
  UniqueFd own_;
  std::optional<BulkConnection> connection_;
};

void Fuzz(FuzzRig& rig, const std::string& input) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(input, absl::MaxSplits("\n--\n", 1));
  v1::ExecuteStreamRequest request;
  if (!request.ParseFromString(parts.first)) return;
  const std::string lease = rig.store->leases.Open({});
  request.mutable_execute()->set_lease(lease);
  const CallContext context{
      .caller = {.deadline = Clock::now() + std::chrono::milliseconds(50)},
      .max_response_bytes = kMiB};
  v1::Tickets tickets;
  v1::ExecuteResponse response;
  std::promise<absl::Status> promise;
  std::future<absl::Status> answer = promise.get_future();
  absl::Status status = rig.service.ExecuteStream(
      context, request, tickets, response,
      [promise = std::move(promise)](absl::Status ended) mutable {
        promise.set_value(std::move(ended));
      });
  if (status.ok()) {
    std::optional<Script> script;
    Carriers others;
    tickets.mutable_up()->MergeFrom(tickets.down());
    for (const std::string& ticket : tickets.up()) {
      if (!script && !parts.second.empty()) {
        script.emplace(rig.service,
                       absl::StrReplaceAll(parts.second,
                                           {{std::string(32, 'T'), ticket}}));
      } else if (auto carrier = rig.service.tickets().Find(ticket, {})) {
        others.push_back(std::move(carrier));
      }
    }
    while (answer.wait_for(std::chrono::microseconds(20)) !=
           std::future_status::ready) {
      if (script) script->Step();
      for (const auto& carrier : others) Behave(*carrier);
    }
    status = answer.get();
    if (script && absl::IsUnavailable(status)) status = absl::OkStatus();
  }
  Require(!absl::IsInternal(status) && !absl::IsUnavailable(status),
          "no request makes the device fail");
  Require(rig.store->leases.Close(Tenant::kDefault, lease).ok(),
          "the lease ends");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Fuzz(FuzzRig::Get(), std::string(data, data + size));
  FuzzRig::Get().Reset();
  return 0;
}

}  // namespace remul::server
