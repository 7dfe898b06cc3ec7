#ifndef REMUL_CLIENT_CPP_TRANSPORT_LANE_H_
#define REMUL_CLIENT_CPP_TRANSPORT_LANE_H_

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "client/cpp/request/request.h"
#include "remul/connect_options.h"

namespace remul::internal {

// A way to one instance of the server. It decides where a request's host arrays
// go, sends the request, and brings back what is fetched. Thread-safe.
class Lane {
 public:
  Lane(Transport transport, v1::GetServerInfoResponse server)
      : transport_(transport), server_(std::move(server)) {}
  virtual ~Lane() = default;

  Transport transport() const { return transport_; }
  // As of connecting.
  const v1::GetServerInfoResponse& server() const { return server_; }
  bool Offers(std::string_view feature) const {
    return std::ranges::count(server_.features(), feature) > 0;
  }
  // True once the server was lost. Such a lane is replaced.
  virtual bool broken() const = 0;

  virtual absl::Status Run(Request& request) = 0;
  // The same, but ends in `request.Finish`, perhaps before it returns. It
  // returns false instead if the request is faulty, or is more than one brief
  // exchange; the request has then not started, and cannot be used again.
  virtual bool Start(Request& request) = 0;

  // An array that this lane uses in place, if it can use any so.
  virtual absl::StatusOr<Array> Empty(const Geometry& geometry,
                                      Deadline /*deadline*/) {
    return Array::Create(geometry.dtype(), geometry.shape());
  }
  // As StagingPool::Age, for the memory that the lane shares with the server.
  virtual void Age() {}
  // While the server is taken to be frozen, calls fail as UNAVAILABLE, also
  // those in flight. What the server holds stays. gRPC has pings of its own for
  // this.
  virtual void SetFrozen(bool /*frozen*/) {}
  // Ends the lane's own connection and thread. Not to be called from a Done.
  virtual void Close() {}

 private:
  const Transport transport_;
  const v1::GetServerInfoResponse server_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_LANE_H_
