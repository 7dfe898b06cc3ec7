#ifndef REMUL_CLIENT_CPP_CLUSTER_ENDPOINTS_H_
#define REMUL_CLIENT_CPP_CLUSTER_ENDPOINTS_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "client/cpp/session/session.h"

namespace remul::internal {

class Cluster;

// A session as a member of a cluster.
class Daemon : public Session {
 public:
  // The one through which `tensor` was made.
  static Daemon& Of(const StoredRef& tensor) {
    return static_cast<Daemon&>(tensor.owner());
  }

  Daemon(std::weak_ptr<Cluster> cluster, Endpoint endpoint,
         std::shared_ptr<const Settings> settings)
      : Session(std::move(endpoint), std::move(settings)),
        cluster_(std::move(cluster)) {}

  // Null once its client is gone.
  std::shared_ptr<Cluster> cluster() const { return cluster_.lock(); }

 private:
  const std::weak_ptr<Cluster> cluster_;
};

using Daemons = absl::InlinedVector<Daemon*, 8>;

// Finds the daemons behind a client's addresses, and on a thread goes on
// looking for those that are missing. Each lasts as long as this object.
// Thread-safe.
class Endpoints {
 public:
  explicit Endpoints(Settings settings);

  // Fails unless a daemon answers.
  absl::Status Open(std::weak_ptr<Cluster> cluster);
  // Closes the sessions.
  void Close();

  // There is one daemon at one address, for good.
  bool fixed() const { return fixed_; }
  // Null if there are several.
  Daemon* only() const { return only_.load(std::memory_order_acquire); }
  // Those that have answered, lost or not. Never empty once open.
  Daemons All() const ABSL_LOCKS_EXCLUDED(mutex_);
  bool HasPreloaded(const Daemon& daemon, const std::string& name) const
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Resolves the names, and calls at each address that is not known to be up.
  // Returns why those that failed did. One runs at a time.
  absl::Status Survey(Deadline deadline) ABSL_LOCKS_EXCLUDED(mutex_);

  // How long an address that does not answer may hold up those that do.
  static constexpr std::chrono::seconds kProbeTime{2};

 private:
  struct Member {
    std::shared_ptr<Daemon> daemon;
    // The instance that was last seen, and the names that it has preloaded.
    std::string instance;
    absl::flat_hash_set<std::string> preloaded;
    // When it was last up, or among the addresses of its name.
    Deadline last_known;
  };

  bool IsUp(const std::string& instance) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Probe(const Endpoint& endpoint, Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Closes the sessions whose addresses have long been gone from their names.
  void Retire() ABSL_LOCKS_EXCLUDED(mutex_);
  // Runs at each tick.
  void Watch() ABSL_LOCKS_EXCLUDED(mutex_);
  // Runs each second.
  void FindFrozen() ABSL_LOCKS_EXCLUDED(mutex_);

  const std::shared_ptr<const Settings> settings_;
  const bool fixed_;
  std::weak_ptr<Cluster> cluster_;
  std::atomic<Daemon*> only_ = nullptr;

  std::timed_mutex surveying_;
  mutable Mutex mutex_;
  std::vector<Member> members_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<Daemon>> retired_ ABSL_GUARDED_BY(mutex_);
  // The instance that last answered at each target.
  absl::flat_hash_map<std::string, std::string> seen_ ABSL_GUARDED_BY(mutex_);

  // The watcher's: how many daemons were lost at its last tick, and the ticks
  // since that grew.
  int64_t lost_ = 0;
  int64_t ticks_ = 0;
  TaskQueue watcher_{1};
  TaskQueue pinger_{1};
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_CLUSTER_ENDPOINTS_H_
