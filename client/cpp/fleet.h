#ifndef REMUL_CLIENT_CPP_FLEET_H_
#define REMUL_CLIENT_CPP_FLEET_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "client/cpp/needs.h"
#include "client/cpp/session.h"
#include "client/cpp/settings.h"

namespace remul::internal {

// The daemons of one Client, with a Session for each that has ever answered. It
// chooses the daemon for a call, and a thread looks for those that are missing.
// Sessions last as long as the fleet. Thread-safe.
class Fleet : public std::enable_shared_from_this<Fleet> {
 public:
  // Fails unless a daemon answers.
  static absl::StatusOr<std::shared_ptr<Fleet>> Open(Settings settings);
  explicit Fleet(Settings settings);

  // Waits until no call is in flight, then closes the sessions.
  void Close() ABSL_LOCKS_EXCLUDED(mutex_);

  // Null if there are several.
  Session* only() const { return only_.load(std::memory_order_acquire); }
  // Where the client's new tensors go, so that they can be used together. It
  // moves only if that daemon is lost.
  Session& Home() ABSL_LOCKS_EXCLUDED(mutex_);
  // Those that are taken to be up, or all if none is.
  std::vector<Session*> Healthy() ABSL_LOCKS_EXCLUDED(mutex_);

  // The daemon that has the call's tensors, else the least busy. Never blocks.
  absl::StatusOr<Session*> Choose(const Needs& needs)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // As Session::Call, with one failover. With one daemon, `needs()` is called
  // only if that is lost.
  template <typename GetNeeds, typename Encode, typename Decode>
  auto Call(Deadline deadline, const GetNeeds& needs, const Encode& encode,
            const Decode& decode)
      -> std::invoke_result_t<Decode, Session&, Request&> {
    Session* session = only();
    if (session == nullptr) {
      const absl::StatusOr<Session*> chosen = Choose(needs());
      if (!chosen.ok()) return chosen.status();
      session = *chosen;
    }
    return session->Call(deadline, encode, decode, needs);
  }

  // Takes `lost` out of use until it answers again.
  void NoteLost(const Session& lost) ABSL_LOCKS_EXCLUDED(mutex_);
  bool IsLost(const Session& session) ABSL_LOCKS_EXCLUDED(mutex_);
  // Another daemon that is up and can run the call, or null. If it knows of
  // none, it looks for one.
  Session* Replace(const Session& lost, const Needs& needs, Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Member {
    std::shared_ptr<Session> session;
    bool up = true;
    // The instance that was last seen, and the names that it has preloaded.
    std::string instance;
    absl::flat_hash_set<std::string> preloaded;
    // When it was last up, or among the addresses of its name.
    Deadline last_known;
  };
  // The tensors of a call, sorted by what they demand.
  struct Demands {
    // The daemon that alone has some of them, or null.
    Member* bound = nullptr;
    absl::InlinedVector<const Stored*, 4> preloaded;
  };

  absl::StatusOr<Demands> DemandsOf(const Needs& needs)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Null if `session` is another client's, or is not in use.
  Member* MemberOf(const Session& session)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The member for the daemon of `session`, which may be another client's.
  Member* MemberLike(const Session& session)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The best that is up and is not `lost`, or null. For a call that stores,
  // that is the home, or else becomes it.
  Member* Best(const Demands& demands, bool stores, const Session* lost)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsUp(const std::string& instance) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<Session*> All() ABSL_LOCKS_EXCLUDED(mutex_);

  // Resolves the names, and calls at each address that is not known to be up.
  // Returns why those that failed did. One runs at a time.
  absl::Status Survey(Deadline deadline) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Probe(const Endpoint& endpoint, Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Closes the sessions whose addresses have long been gone from their names.
  void Retire() ABSL_LOCKS_EXCLUDED(mutex_);
  void Watch() ABSL_LOCKS_EXCLUDED(mutex_);

  const std::shared_ptr<const Settings> settings_;
  // There is one daemon at one address, for good.
  const bool fixed_;
  std::atomic<Session*> only_ = nullptr;
  // Counts choices, so that equals take turns.
  std::atomic<uint64_t> turn_;

  std::timed_mutex surveying_;
  Mutex mutex_;
  std::vector<Member> members_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<Session>> retired_ ABSL_GUARDED_BY(mutex_);
  Session* home_ ABSL_GUARDED_BY(mutex_) = nullptr;
  // The instance that last answered at each target.
  absl::flat_hash_map<std::string, std::string> seen_ ABSL_GUARDED_BY(mutex_);
  bool newly_lost_ ABSL_GUARDED_BY(mutex_) = false;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::condition_variable wake_watcher_;
  std::jthread watcher_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_FLEET_H_
