#ifndef REMUL_SERVER_SCHEDULER_INLINE_POLLER_H_
#define REMUL_SERVER_SCHEDULER_INLINE_POLLER_H_

#include <memory>
#include <span>

#include "server/scheduler/device_worker.h"

namespace remul::server {

// Lets one thread, which polls for requests anyway, run the devices too. Small
// calls are quicker on one core than on two, alone and in bulk, because moving
// what they touch between caches takes longer than the work itself.
class InlinePoller {
 public:
  explicit InlinePoller(std::span<const std::unique_ptr<DeviceWorker>> workers)
      : workers_(workers) {}
  InlinePoller(const InlinePoller&) = delete;
  InlinePoller& operator=(const InlinePoller&) = delete;
  ~InlinePoller() { Stop(); }

  // Does a round of the workers' work, unless several devices have jobs.
  void Poll(Time now);
  // Hands the work back. Due before the thread sleeps.
  void Stop();

 private:
  const std::span<const std::unique_ptr<DeviceWorker>> workers_;
  bool active_ = false;
  Time paused_until_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SCHEDULER_INLINE_POLLER_H_
