#include "server/scheduler/stand_in.h"

#include <chrono>
#include <utility>

#include "absl/algorithm/container.h"

namespace remul::server {
namespace {

// Handing the work back wakes a thread, so it must not happen often.
constexpr std::chrono::milliseconds kCrowdTime(10);

}  // namespace

void StandIn::Poll(Time now) {
  if (now < crowded_until_) return;
  const auto busy = absl::c_count_if(
      workers_, [](const auto& worker) { return worker->load() > 0; });
  if (busy > 1) {
    crowded_until_ = now + kCrowdTime;
    return Stop();
  }
  active_ |= busy > 0;
  if (!active_) return;
  for (const auto& worker : workers_) worker->Relieve();
}

void StandIn::Stop() {
  if (!std::exchange(active_, false)) return;
  for (const auto& worker : workers_) worker->Resume();
}

}  // namespace remul::server
