#ifndef REMUL_CLIENT_CPP_CLUSTER_CLUSTER_H_
#define REMUL_CLIENT_CPP_CLUSTER_CLUSTER_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "client/cpp/cluster/endpoints.h"
#include "client/cpp/cluster/submitted_calls.h"

namespace remul::internal {

// The daemons of one client. It chooses the daemon for a call, and another if
// that is lost. Thread-safe.
class Cluster {
 public:
  // Fails unless a daemon answers.
  static absl::StatusOr<std::shared_ptr<Cluster>> Open(Settings settings);
  explicit Cluster(Settings settings);

  // Waits until no call is in flight, then closes the sessions.
  void Close();

  // In a forked child, Run fails, and no other method may be called.
  const Process& process() const { return process_; }
  SubmittedCalls& submitted() { return submitted_; }
  // Null if there are several.
  Daemon* only() const { return endpoints_.only(); }
  // Where the client's new tensors go, so that they can be used together. It
  // moves only if that daemon is lost.
  Daemon& Home();
  // Those that are taken to be up, or all if none is.
  Daemons Healthy() const;

  // The daemon that has the call's tensors, else the one with the fewest calls
  // in flight. Equals take turns. Never blocks.
  absl::StatusOr<Daemon*> Choose(const PendingCall& call);
  // As Session::Run, on the chosen daemon or on `first`, with one failover.
  absl::Status Run(PendingCall& call);
  absl::Status Run(PendingCall& call, Daemon& first);
  // Another daemon that is up and can run such a call, or null. If it knows of
  // none, it looks for one.
  Daemon* Replace(const Daemon& lost, const Placement& placement,
                  Deadline deadline);

 private:
  // The daemon that alone has some of the tensors, or null.
  absl::StatusOr<Daemon*> Holder(const Placement& placement) const;
  // This client's daemon for that of `tensor`, which may be another client's.
  Daemon* DaemonOf(const StoredRef& tensor) const;
  // The best that is up, is not `lost` and has preloaded all the tensors, or
  // null. For a call that stores, that is the home, or else becomes it.
  Daemon* Best(const Placement& placement, const Daemon* lost);

  const Process process_;
  Endpoints endpoints_;
  std::atomic<Daemon*> home_ = nullptr;
  std::atomic<uint64_t> turn_;
  SubmittedCalls submitted_{*this};
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_CLUSTER_CLUSTER_H_
