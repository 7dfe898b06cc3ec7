#ifndef REMUL_SERVER_TRANSPORT_LOCAL_PACKET_H_
#define REMUL_SERVER_TRANSPORT_LOCAL_PACKET_H_

// The bytes of the local lane's packets.

#include <optional>
#include <string>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "remul/v1/local.pb.h"
#include "server/store/budget.h"

namespace remul::server {

// Reads a packet into `request`. An `execute` in the customary form is left
// unread, and its bytes go to `execute` instead.
bool ParseRequest(std::string_view packet, v1::LocalRequest& request,
                  std::optional<std::string_view>& execute);

// A packet for the client, which holds its calls' part of the queue's budget
// until it has been sent.
class Reply {
 public:
  // An empty bundle.
  Reply() = default;
  // One response by itself.
  Reply(const v1::LocalResponse& response, Budget::Reservation queued);

  // Adds to a bundle that is not full(). False, with nothing changed, if the
  // response is too long for one.
  bool Add(const v1::LocalResponse& response, Budget::Reservation& queued);
  bool full() const;

  bool empty() const { return bytes_.empty(); }
  std::string_view bytes() const { return bytes_; }

 private:
  std::string bytes_;
  absl::InlinedVector<Budget::Reservation, 1> queued_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_LOCAL_PACKET_H_
