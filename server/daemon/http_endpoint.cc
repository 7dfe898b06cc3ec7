#include "server/daemon/http_endpoint.h"

#include <fcntl.h>
#include <microhttpd.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "common/unique_fd.h"

namespace remul::server {
namespace {

constexpr unsigned kThreads = 2;
constexpr unsigned kIdleSeconds = 2;
constexpr unsigned kMostConnections = 256;

MHD_Result Answer(void* user_data, MHD_Connection* connection, const char* url,
                  const char* /*method*/, const char* /*version*/,
                  const char* /*body*/, size_t* /*body_size*/,
                  void** /*state*/) {
  const auto& pages = *static_cast<const HttpEndpoint::Pages*>(user_data);
  const std::string_view path = url;
  unsigned code = MHD_HTTP_NOT_FOUND;
  std::string body = "there are /metrics and /healthz\n";
  if (path == "/metrics") {
    code = MHD_HTTP_OK;
    body = pages.metrics();
  } else if (path == "/healthz") {
    code = pages.healthy() ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
    body = code == MHD_HTTP_OK ? "serving\n" : "not serving\n";
  }
  const std::unique_ptr<MHD_Response, void (*)(MHD_Response*)> response(
      MHD_create_response_from_buffer(body.size(), body.data(),
                                      MHD_RESPMEM_MUST_COPY),
      MHD_destroy_response);
  if (response == nullptr) return MHD_NO;
  MHD_add_response_header(response.get(), MHD_HTTP_HEADER_CONTENT_TYPE,
                          "text/plain; version=0.0.4; charset=utf-8");
  MHD_add_response_header(response.get(), MHD_HTTP_HEADER_CONNECTION, "close");
  return MHD_queue_response(connection, code, response.get());
}

// Listens on one of the host's addresses, of IPv4 if it has such a one, and
// sets the port. [::] takes connections of both families.
absl::StatusOr<UniqueFd> Listen(Address& address) {
  const std::string failure =
      absl::StrCat("cannot listen on ", address.ToString(), " for --metrics");
  const std::string host(
      absl::StripSuffix(absl::StripPrefix(address.host, "["), "]"));
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(
          host.c_str(), std::to_string(address.port).c_str(), &hints, &first))
    return absl::InvalidArgumentError(
        absl::StrCat(failure, ": ", gai_strerror(error)));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> all(first, freeaddrinfo);
  addrinfo* entry = first;
  while (entry != nullptr && entry->ai_family != AF_INET)
    entry = entry->ai_next;
  if (entry == nullptr) entry = first;

  UniqueFd fd(
      socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const auto set = [&](int level, int option, int value) {
    return setsockopt(fd.get(), level, option, &value, sizeof(value)) == 0;
  };
  if (!fd.valid() || !set(SOL_SOCKET, SO_REUSEADDR, 1) ||
      (entry->ai_family == AF_INET6 && !set(IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
      bind(fd.get(), entry->ai_addr, entry->ai_addrlen) != 0 ||
      listen(fd.get(), SOMAXCONN) != 0 ||
      getsockname(fd.get(), entry->ai_addr, &entry->ai_addrlen) != 0)
    return absl::ErrnoToStatus(errno, failure);
  // Both families keep it in the same place.
  address.port =
      ntohs(reinterpret_cast<sockaddr_in*>(entry->ai_addr)->sin_port);
  return fd;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpEndpoint>> HttpEndpoint::Start(
    Address address, Pages pages) {
  REMUL_ASSIGN_OR_RETURN(const UniqueFd listener, Listen(address));
  std::unique_ptr<HttpEndpoint> endpoint(
      new HttpEndpoint(std::move(address), std::move(pages)));
  // The server closes its copy of the socket.
  MHD_Daemon* server = MHD_start_daemon(
      MHD_USE_EPOLL_INTERNAL_THREAD, 0, nullptr, nullptr, Answer,
      &endpoint->pages_, MHD_OPTION_LISTEN_SOCKET,
      fcntl(listener.get(), F_DUPFD_CLOEXEC, 0), MHD_OPTION_THREAD_POOL_SIZE,
      kThreads, MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds,
      MHD_OPTION_CONNECTION_LIMIT, kMostConnections, MHD_OPTION_END);
  if (server == nullptr)
    return absl::ErrnoToStatus(errno, "cannot start the server of --metrics");
  endpoint->server_ = std::shared_ptr<MHD_Daemon>(server, MHD_stop_daemon);
  return endpoint;
}

}  // namespace remul::server
