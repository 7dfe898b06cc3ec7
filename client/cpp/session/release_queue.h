#ifndef REMUL_CLIENT_CPP_SESSION_RELEASE_QUEUE_H_
#define REMUL_CLIENT_CPP_SESSION_RELEASE_QUEUE_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/base/deadline.h"
#include "client/cpp/base/threads.h"

namespace remul::internal {

// The handles of dropped tensors, until the server has freed them. Thread-safe.
class ReleaseQueue {
 public:
  // Asks the server to free some handles. False if that is to be tried again.
  using Release = absl::FunctionRef<bool(std::span<const std::string>)>;

  bool empty() const { return empty_; }

  // True if none was waiting, so that a Flush is due.
  bool Add(std::string handle) ABSL_LOCKS_EXCLUDED(mutex_) {
    const Lock lock(mutex_);
    waiting_.emplace(*unfinished_.insert(++added_).first, std::move(handle));
    empty_ = false;
    return waiting_.size() == 1;
  }

  // Releases those that were added before, `most` at a time, and waits for any
  // that other threads have taken. It stops at `deadline`, or at some that must
  // be tried again.
  void Flush(Release release, size_t most, Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    Lock lock(mutex_);
    for (const int64_t last = added_; !unfinished_.empty() &&
                                      *unfinished_.begin() <= last &&
                                      !HasPassed(deadline);) {
      if (waiting_.empty() || waiting_.begin()->first > last) {
        changed_.wait_until(lock, deadline);
        continue;
      }
      std::vector<int64_t> numbers;
      std::vector<std::string> handles;
      while (!waiting_.empty() && handles.size() < most) {
        auto taken = waiting_.extract(waiting_.begin());
        numbers.push_back(taken.key());
        handles.push_back(std::move(taken.mapped()));
      }
      lock.unlock();
      const bool done = release(handles);
      lock.lock();
      changed_.notify_all();
      for (size_t i = 0; i < numbers.size(); ++i) {
        if (done) {
          unfinished_.erase(numbers[i]);
        } else {
          waiting_.emplace(numbers[i], std::move(handles[i]));
        }
      }
      if (!done) return;
      empty_ = unfinished_.empty();
    }
  }

 private:
  std::atomic<bool> empty_ = true;
  Mutex mutex_;
  std::condition_variable changed_;
  // Handles are numbered as they come.
  int64_t added_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<int64_t, std::string> waiting_ ABSL_GUARDED_BY(mutex_);
  std::set<int64_t> unfinished_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_SESSION_RELEASE_QUEUE_H_
