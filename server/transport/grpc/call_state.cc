#include "server/transport/grpc/call_state.h"

#include <chrono>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/retry.h"
#include "common/status_macros.h"

namespace remul::server {
namespace {

// These two give an empty text if the call has none.
absl::string_view HeaderOf(const grpc::ServerContextBase& rpc,
                           const char* name) {
  const auto found = rpc.client_metadata().find(name);
  if (found == rpc.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}
std::string_view TokenOf(const grpc::ServerContextBase& rpc) {
  constexpr absl::string_view kScheme = "Bearer ";
  absl::string_view value = HeaderOf(rpc, "authorization");
  if (!absl::StartsWithIgnoreCase(value, kScheme)) return {};
  value = absl::StripAsciiWhitespace(value.substr(kScheme.size()));
  return {value.data(), value.size()};
}

}  // namespace

absl::Status IncomingCall::Begin(CallContext& context) const {
  service.calls().Begin(method, context);
  context.max_response_bytes = service.limits().message_bytes;
  const auto left = rpc.deadline() - std::chrono::system_clock::now();
  if (left < std::chrono::years(1))
    context.caller.deadline = Clock::now() + left;
  REMUL_RETURN_IF_ERROR(
      service.tenants().Authenticate(TokenOf(rpc), context.caller));
  return acceptor.Admit(rpc.peer(), HeaderOf(rpc, "user-agent"),
                        context.caller);
}

grpc::Status IncomingCall::End(const CallContext& context,
                               const absl::Status& status) const {
  service.calls().End(context, status);
  rpc.AddTrailingMetadata("remul-request-id", std::to_string(context.id));
  if (const int64_t delay = RetryMs(status); delay > 0)
    rpc.AddTrailingMetadata(kRetryKey, std::to_string(delay));
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message())};
}

}  // namespace remul::server
