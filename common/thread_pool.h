#ifndef REMUL_COMMON_THREAD_POOL_H_
#define REMUL_COMMON_THREAD_POOL_H_

#include <deque>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"

namespace remul {

// Runs tasks that may block. They start in the order posted. Thread-safe.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  // Runs what has been posted, and what that posts, then joins the threads.
  ~ThreadPool();

  void Post(absl::AnyInvocable<void()> task) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  void Work() ABSL_LOCKS_EXCLUDED(mutex_);

  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::deque<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace remul

#endif  // REMUL_COMMON_THREAD_POOL_H_
