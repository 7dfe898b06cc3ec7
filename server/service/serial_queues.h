#ifndef REMUL_SERVER_SERVICE_SERIAL_QUEUES_H_
#define REMUL_SERVER_SERVICE_SERIAL_QUEUES_H_

#include <deque>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "common/thread_pool.h"
#include "server/core/caller.h"

namespace remul::server {

// Lets work on one name go one at a time without blocking a thread.
// Thread-safe.
class SerialQueues {
 public:
  using Key = std::pair<Tenant, std::string>;
  using Task = absl::AnyInvocable<void()>;

  // Runs `task` now if the key is free, else later on the pool. The key is
  // then held until Finish.
  void Enqueue(const Key& key, Task task) ABSL_LOCKS_EXCLUDED(mutex_) {
    {
      absl::MutexLock lock(&mutex_);
      const auto [entry, free] = waiting_.try_emplace(key);
      if (!free) return entry->second.push_back(std::move(task));
    }
    task();
  }

  void Finish(const Key& key, ThreadPool& pool) ABSL_LOCKS_EXCLUDED(mutex_) {
    absl::MutexLock lock(&mutex_);
    const auto entry = waiting_.find(key);
    if (entry->second.empty()) return waiting_.erase(entry);
    pool.Post(std::move(entry->second.front()));
    entry->second.pop_front();
  }

 private:
  absl::Mutex mutex_;
  absl::flat_hash_map<Key, std::deque<Task>> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_SERIAL_QUEUES_H_
