#ifndef REMUL_CLIENT_CPP_BASE_ENDPOINT_H_
#define REMUL_CLIENT_CPP_BASE_ENDPOINT_H_

// From the addresses that a user writes to the places where daemons may be.

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace remul::internal {

struct Endpoint {
  // HOST:PORT as the user wrote it. Its host is what TLS verifies.
  std::string given;
  // HOST:PORT to connect to: `given`, or one of its name's addresses.
  std::string target;

  // Of `given`, without brackets.
  std::string host() const;
  // True if the host may stand for several machines, or for others later.
  bool is_name() const;
  // For people.
  std::string ToString() const;
};

// Splits a list at its commas, and checks each address.
absl::StatusOr<std::vector<Endpoint>> ParseAddresses(const std::string& list);

// The present addresses of a name, or else `endpoint` itself. It may block.
absl::StatusOr<std::vector<Endpoint>> Resolve(const Endpoint& endpoint);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_BASE_ENDPOINT_H_
