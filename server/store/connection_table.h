#ifndef REMUL_SERVER_STORE_CONNECTION_TABLE_H_
#define REMUL_SERVER_STORE_CONNECTION_TABLE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/core/caller.h"

namespace remul::server {

// The other end of a connection.
struct Peer {
  // Empty on the local lane.
  std::string host;
  // 0 if it is not known.
  int pid = 0;
};

// The open connections, and what each has used. A connection belongs to one
// tenant, and other tenants' calls on it are not counted. Thread-safe.
class ConnectionTable {
 public:
  struct Entry {
    Tenant tenant{};
    Peer peer;
    int64_t calls = 0;
    int64_t failed_calls = 0;
    Clock::duration device_time{};
  };

  struct Remover {
    void operator()(ConnectionTable* table) const;
    uint64_t connection;
  };
  // Keeps a connection in the table, which must outlive it.
  using Registration = std::unique_ptr<ConnectionTable, Remover>;

  Registration Add(const Caller& caller, Peer peer) ABSL_LOCKS_EXCLUDED(mutex_);

  // These pass over callers whose connection is not in the table.
  void CountCall(const Caller& caller, bool failed) ABSL_LOCKS_EXCLUDED(mutex_);
  // Splits `time` evenly among the callers of jobs that ran as one.
  template <typename Job>
  void Charge(std::span<const std::unique_ptr<Job>> jobs, Clock::duration time)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    const Clock::duration share = time / std::ssize(jobs);
    absl::MutexLock lock(&mutex_);
    for (const auto& job : jobs) {
      if (Entry* entry = Find(job->caller)) entry->device_time += share;
    }
  }

  // By connection.
  absl::btree_map<uint64_t, Entry> List(Tenant tenant) const
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  Entry* Find(const Caller& caller) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_CONNECTION_TABLE_H_
