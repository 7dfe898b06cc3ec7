#ifndef REMUL_SERVER_BACKEND_CUDA_MARKED_STREAM_H_
#define REMUL_SERVER_BACKEND_CUDA_MARKED_STREAM_H_

#include <deque>
#include <vector>

#include "server/backend/cuda/handles.h"
#include "server/backend/device.h"

namespace remul::server {

// A CUDA stream whose marks are events, which it reuses.
class MarkedStream {
 public:
  absl::Status Open(int priority);

  cudaStream_t get() const { return stream_.get(); }

  absl::StatusOr<Mark> Record();
  absl::Status WaitFor(const MarkedStream& other, Mark mark);
  absl::StatusOr<Mark> Reached();

 private:
  using Event = Owned<cudaEvent_t, cudaEventDestroy>;

  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Mark reached_ = 0;
  // The events of the marks after `reached_`, in order.
  std::deque<Event> pending_;
  std::vector<Event> spare_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_MARKED_STREAM_H_
