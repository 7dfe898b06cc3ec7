#ifndef REMUL_SERVER_DAEMON_HTTP_ENDPOINT_H_
#define REMUL_SERVER_DAEMON_HTTP_ENDPOINT_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/daemon/address.h"

namespace remul::server {

// Serves /metrics and /healthz over plain HTTP, on threads of its own.
class HttpEndpoint {
 public:
  // Both are called on any thread.
  struct Pages {
    std::function<std::string()> metrics;
    std::function<bool()> healthy;
  };

  static absl::StatusOr<std::unique_ptr<HttpEndpoint>> Start(Address address,
                                                             Pages pages);

  // With the port that it got.
  const Address& address() const { return address_; }

 private:
  HttpEndpoint(Address address, Pages pages)
      : address_(std::move(address)), pages_(std::move(pages)) {}

  Address address_;
  Pages pages_;
  std::shared_ptr<void> server_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_HTTP_ENDPOINT_H_
