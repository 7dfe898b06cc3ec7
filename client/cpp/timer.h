#ifndef REMUL_CLIENT_CPP_TIMER_H_
#define REMUL_CLIENT_CPP_TIMER_H_

#include <condition_variable>
#include <map>
#include <thread>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "client/cpp/deadline.h"
#include "client/cpp/mutex.h"

namespace remul::internal {

// A thread that runs each task at its time. Tasks that are still waiting when
// it ends are dropped. Thread-safe.
class Timer {
 public:
  ~Timer() {
    const Lock lock(mutex_);
    stopping_ = true;
    changed_.notify_one();
  }

  void At(Deadline time, absl::AnyInvocable<void()> task)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    const Lock lock(mutex_);
    const auto entry = tasks_.emplace(time, std::move(task));
    if (entry == tasks_.begin()) changed_.notify_one();
  }

 private:
  // Null once the timer is ending.
  absl::AnyInvocable<void()> AwaitTask() ABSL_LOCKS_EXCLUDED(mutex_) {
    Lock lock(mutex_);
    while (!stopping_) {
      const Deadline next = tasks_.empty() ? kNever : tasks_.begin()->first;
      if (HasPassed(next))
        return std::move(tasks_.extract(tasks_.begin()).mapped());
      changed_.wait_until(lock, next);
    }
    return nullptr;
  }

  Mutex mutex_;
  std::condition_variable changed_;
  std::multimap<Deadline, absl::AnyInvocable<void()>> tasks_
      ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_{[this] {
    while (auto task = AwaitTask()) task();
  }};
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TIMER_H_
