#ifndef REMUL_SERVER_TRANSPORT_LOCAL_PACKET_H_
#define REMUL_SERVER_TRANSPORT_LOCAL_PACKET_H_

#include <optional>
#include <string_view>

#include "remul/v1/local.pb.h"

namespace remul::server {

// Reads a packet into `request`. An `execute` in the customary form is left
// unread, and its bytes go to `execute` instead.
bool ParseRequest(std::string_view packet, v1::LocalRequest& request,
                  std::optional<std::string_view>& execute);

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_LOCAL_PACKET_H_
