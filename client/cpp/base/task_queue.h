#ifndef REMUL_CLIENT_CPP_BASE_TASK_QUEUE_H_
#define REMUL_CLIENT_CPP_BASE_TASK_QUEUE_H_

#include <condition_variable>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "client/cpp/base/deadline.h"
#include "client/cpp/base/threads.h"

namespace remul::internal {

// Runs each task at its time, on threads that start when they are needed.
// Thread-safe.
class TaskQueue {
 public:
  explicit TaskQueue(size_t most_threads) : most_threads_(most_threads) {}
  ~TaskQueue() { Stop(); }

  // A task's time, and a number that keeps equals in order.
  using Key = std::pair<Deadline, int64_t>;

  // The default time is at once.
  Key Post(absl::AnyInvocable<void()> task, Deadline time = {})
      ABSL_LOCKS_EXCLUDED(mutex_) {
    const Lock lock(mutex_);
    const Key key(time, ++posted_);
    if (stopped_) return key;
    const auto entry = tasks_.emplace(key, std::move(task)).first;
    if (tasks_.size() > idle_ && threads_.size() < most_threads_) {
      threads_.push_back(StartThread([this] {
        while (auto next = AwaitTask()) next();
      }));
    }
    if (entry == tasks_.begin() || most_threads_ > 1) changed_.notify_one();
    return key;
  }

  // False if the task has begun.
  bool Cancel(const Key& key) ABSL_LOCKS_EXCLUDED(mutex_) {
    const Lock lock(mutex_);
    return tasks_.erase(key) > 0;
  }

  // Waits for the tasks that have begun. No other will.
  void Stop() ABSL_LOCKS_EXCLUDED(mutex_) {
    std::vector<std::jthread> threads;  // Joined after the lock is released.
    const Lock lock(mutex_);
    stopped_ = true;
    threads.swap(threads_);
    changed_.notify_all();
  }

 private:
  // Null once it has stopped.
  absl::AnyInvocable<void()> AwaitTask() ABSL_LOCKS_EXCLUDED(mutex_) {
    for (Lock lock(mutex_); !stopped_; --idle_) {
      const Deadline next =
          tasks_.empty() ? kNever : tasks_.begin()->first.first;
      if (HasPassed(next))
        return std::move(tasks_.extract(tasks_.begin()).mapped());
      ++idle_;
      changed_.wait_until(lock, next);
    }
    return nullptr;
  }

  const size_t most_threads_;
  Mutex mutex_;
  std::condition_variable changed_;
  std::map<Key, absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
  int64_t posted_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t idle_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_BASE_TASK_QUEUE_H_
