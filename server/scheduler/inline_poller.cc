#include "server/scheduler/inline_poller.h"

#include <chrono>
#include <utility>

#include "absl/algorithm/container.h"

namespace remul::server {
namespace {

// Handing the work back wakes a thread, so it must not happen often.
constexpr std::chrono::milliseconds kPauseTime(10);

}  // namespace

void InlinePoller::Poll(Time now) {
  if (now < paused_until_) return;
  const auto busy = absl::c_count_if(
      workers_, [](const auto& worker) { return worker->load() > 0; });
  if (busy > 1) {
    paused_until_ = now + kPauseTime;
    return Stop();
  }
  active_ |= busy > 0;
  if (!active_) return;
  for (const auto& worker : workers_) worker->PollInline();
}

void InlinePoller::Stop() {
  if (!std::exchange(active_, false)) return;
  for (const auto& worker : workers_) worker->StopInline();
}

}  // namespace remul::server
