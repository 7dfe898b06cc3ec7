#ifndef REMUL_CLIENT_CPP_LANE_H_
#define REMUL_CLIENT_CPP_LANE_H_

#include "absl/status/statusor.h"
#include "client/cpp/request.h"
#include "remul/client.h"

namespace remul::internal {

// A way to one instance of the server. It decides where a request's host arrays
// go, sends the request, and brings back what is fetched. Thread-safe.
class Lane {
 public:
  virtual ~Lane() = default;

  virtual Transport transport() const = 0;
  // As of connecting.
  virtual const v1::GetServerInfoResponse& server() const = 0;
  // True once the server was lost. Such a lane is replaced.
  virtual bool broken() const = 0;

  // For the requests that it is to send. Null if it keeps none.
  virtual Repeats* repeats() { return nullptr; }

  virtual absl::Status Run(Request& request) = 0;
  // The first half of Run. It calls `done` once, perhaps before it returns. It
  // returns false instead if the request is more than one brief exchange; the
  // request has then not started, and cannot be used again.
  virtual bool Start(Request& request, Done done) = 0;
  // The second half, given the status that `done` was.
  virtual absl::Status Collect(Request& request, absl::Status status) = 0;

  // See Client::Empty.
  virtual absl::StatusOr<Array> Empty(const Geometry& geometry,
                                      Deadline deadline) = 0;

  // Ends the lane's own connection and thread. Not to be called from a Done.
  virtual void Close() = 0;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_LANE_H_
