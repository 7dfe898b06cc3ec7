#include "server/backend/cuda/marked_stream.h"

#include <utility>

#include "common/status_macros.h"

namespace remul::server {

absl::Status MarkedStream::Open(int priority) {
  return Check(cudaStreamCreateWithPriority(stream_.out(),
                                            cudaStreamNonBlocking, priority),
               "create a stream");
}

absl::StatusOr<Mark> MarkedStream::Record() {
  Event event;
  if (spare_.empty()) {
    REMUL_RETURN_IF_ERROR(
        Check(cudaEventCreateWithFlags(event.out(), cudaEventDisableTiming),
              "create an event"));
  } else {
    event = std::move(spare_.back());
    spare_.pop_back();
  }
  REMUL_RETURN_IF_ERROR(
      Check(cudaEventRecord(event.get(), get()), "record an event"));
  pending_.push_back(std::move(event));
  return reached_ + pending_.size();
}

absl::Status MarkedStream::WaitFor(const MarkedStream& other, Mark mark) {
  if (mark <= other.reached_) return absl::OkStatus();
  return Check(cudaStreamWaitEvent(
                   get(), other.pending_[mark - other.reached_ - 1].get()),
               "wait for an event");
}

absl::StatusOr<Mark> MarkedStream::Reached() {
  while (!pending_.empty()) {
    const cudaError_t state = cudaEventQuery(pending_.front().get());
    if (state == cudaErrorNotReady) break;
    REMUL_RETURN_IF_ERROR(Check(state, "run its queued work"));
    spare_.push_back(std::move(pending_.front()));
    pending_.pop_front();
    ++reached_;
  }
  return reached_;
}

}  // namespace remul::server
