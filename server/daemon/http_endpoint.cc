#include "server/daemon/http_endpoint.h"

#include <string_view>
#include <utility>

#include "civetweb.h"

namespace remul::server {
namespace {

int Answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const auto& pages =
      *static_cast<const HttpEndpoint::Pages*>(request.user_data);
  const std::string_view path =
      request.local_uri != nullptr ? request.local_uri : "";
  int code = 404;
  std::string body = "there are /metrics and /healthz\n";
  if (path == "/metrics") {
    code = 200;
    body = pages.metrics();
  } else if (path == "/healthz") {
    code = pages.healthy() ? 200 : 503;
    body = code == 200 ? "serving\n" : "not serving\n";
  }
  mg_printf(connection,
            "HTTP/1.1 %d %s\r\nContent-Type: text/plain; version=0.0.4; "
            "charset=utf-8\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n",
            code, mg_get_response_code_text(connection, code), body.size());
  if (std::string_view(request.request_method) != "HEAD")
    mg_write(connection, body.data(), body.size());
  return code;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpEndpoint>> HttpEndpoint::Start(
    Address address, Pages pages) {
  [[maybe_unused]] static const unsigned kFeatures = mg_init_library(0);
  std::unique_ptr<HttpEndpoint> endpoint(
      new HttpEndpoint(std::move(address), std::move(pages)));
  const std::string where = endpoint->address_.ToString();
  const char* options[] = {
      "listening_ports",    where.c_str(), "num_threads", "8",
      "request_timeout_ms", "2000",        nullptr};
  const mg_callbacks callbacks{.begin_request = Answer};
  mg_context* server = mg_start(&callbacks, &endpoint->pages_, options);
  if (server == nullptr) {
    return absl::UnavailableError(
        "cannot listen on " + where +
        " for --metrics; another program may have the port, or the address is "
        "not this host's");
  }
  endpoint->server_ = std::shared_ptr<mg_context>(server, mg_stop);
  mg_server_port port{};
  mg_get_server_ports(server, 1, &port);
  endpoint->address_.port = port.port;
  return endpoint;
}

}  // namespace remul::server
