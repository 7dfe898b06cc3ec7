#include "client/cpp/cluster/cluster.h"

#include <algorithm>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

std::string Whereabouts(const StoredRef& tensor) {
  return absl::StrCat(
      tensor.name().empty() ? "an unnamed tensor" : "\"" + tensor.name() + "\"",
      " is on ", Daemon::Of(tensor).endpoint().ToString());
}

}  // namespace

absl::StatusOr<std::shared_ptr<Cluster>> Cluster::Open(Settings settings) {
  auto cluster = std::make_shared<Cluster>(std::move(settings));
  REMUL_RETURN_IF_ERROR(cluster->endpoints_.Open(cluster));
  // The home must stay when more daemons are found.
  cluster->Best({.stores = true}, nullptr);
  return cluster;
}

Cluster::Cluster(Settings settings)
    : endpoints_(std::move(settings)), turn_(std::random_device{}()) {}

void Cluster::Close() {
  submitted_.Close();
  endpoints_.Close();
}

Daemon& Cluster::Home() {
  Daemon* const best = only() ? only() : Best({.stores = true}, nullptr);
  return *(best != nullptr ? best : endpoints_.All()[0]);
}

Daemons Cluster::Healthy() const {
  Daemons up = endpoints_.All();
  up.erase(std::ranges::remove_if(up, &Daemon::lost).begin(), up.end());
  return up.empty() ? endpoints_.All() : up;
}

absl::StatusOr<Daemon*> Cluster::Choose(const PendingCall& call) {
  if (Daemon* daemon = only()) return daemon;
  const Placement placement = call.placement();
  REMUL_ASSIGN_OR_RETURN(Daemon * daemon, Holder(placement));
  if (daemon == nullptr) daemon = Best(placement, nullptr);
  // Then one that was lost may be back.
  if (daemon == nullptr && !placement.stored.empty())
    daemon = DaemonOf(*placement.stored[0]);
  return daemon != nullptr ? daemon : endpoints_.All()[0];
}

absl::Status Cluster::Run(PendingCall& call) {
  if (Daemon* daemon = only()) return Run(call, *daemon);
  REMUL_RETURN_IF_ERROR(process_.Check());
  REMUL_ASSIGN_OR_RETURN(Daemon * daemon, Choose(call));
  return Run(call, *daemon);
}

absl::Status Cluster::Run(PendingCall& call, Daemon& first) {
  if (endpoints_.fixed()) return first.Run(call);
  REMUL_RETURN_IF_ERROR(first.CheckMayBlock());
  const auto replace = [&] {
    return call.left_trace()
               ? nullptr
               : Replace(first, call.placement(), call.deadline());
  };
  // Each of many calls is not to wait in turn for a daemon known to be lost.
  Daemon* other = first.lost() ? replace() : nullptr;
  if (other == nullptr) {
    absl::Status status = first.Run(call);
    if (absl::IsUnavailable(status)) other = replace();
    if (other == nullptr) return status;
  }
  call.Restart();
  return other->Run(call);
}

Daemon* Cluster::Replace(const Daemon& lost, const Placement& placement,
                         Deadline deadline) {
  const absl::StatusOr<Daemon*> holder = Holder(placement);
  if (endpoints_.fixed() || !holder.ok() || *holder != nullptr) return nullptr;
  if (Daemon* best = Best(placement, &lost)) return best;
  endpoints_.Survey(Sooner(Endpoints::kProbeTime, deadline)).IgnoreError();
  return Best(placement, &lost);
}

absl::StatusOr<Daemon*> Cluster::Holder(const Placement& placement) const {
  const auto first =
      std::ranges::find(placement.stored, false, &StoredRef::preloaded);
  if (first == placement.stored.end()) return nullptr;
  Daemon* const holder = DaemonOf(**first);
  for (const StoredRef* tensor : placement.stored) {
    const Daemon* const daemon = DaemonOf(*tensor);
    if (daemon == nullptr && !tensor->preloaded()) {
      return absl::NotFoundError(absl::StrCat(
          Whereabouts(*tensor), ", which is not among this client's daemons"));
    }
    if (holder != nullptr && daemon != holder &&
        !(tensor->preloaded() &&
          endpoints_.HasPreloaded(*holder, tensor->name()))) {
      return absl::InvalidArgumentError(absl::StrCat(
          "a call runs on one daemon, but ", Whereabouts(**first), " and ",
          Whereabouts(*tensor), "; store one with `beside` set to the other"));
    }
  }
  return holder;
}

Daemon* Cluster::DaemonOf(const StoredRef& tensor) const {
  Daemon& maker = Daemon::Of(tensor);
  const Daemons all = endpoints_.All();
  Daemon* like = std::ranges::count(all, &maker) > 0 ? &maker : nullptr;
  if (like != nullptr && !like->lost()) return like;
  for (Daemon* daemon : all) {
    if ((like == nullptr || !daemon->lost()) &&
        (daemon->instance() == maker.instance() ||
         daemon->endpoint().target == maker.endpoint().target))
      like = daemon;
  }
  return like;
}

Daemon* Cluster::Best(const Placement& placement, const Daemon* lost) {
  const auto is_up = [lost](const Daemon* daemon) {
    return daemon != nullptr && daemon != lost && !daemon->lost();
  };
  const auto can_run = [&](const Daemon* daemon) {
    return is_up(daemon) &&
           std::ranges::all_of(placement.stored, [&](const StoredRef* tensor) {
             return endpoints_.HasPreloaded(*daemon, tensor->name());
           });
  };
  Daemon* home = home_;
  if (placement.stores && can_run(home)) return home;
  const Daemons all = endpoints_.All();
  Daemon* best = nullptr;
  for (size_t i = 0, turn = turn_++; i < all.size(); ++i) {
    Daemon* const daemon = all[(turn + i) % all.size()];
    if (can_run(daemon) &&
        (best == nullptr || daemon->in_flight() < best->in_flight()))
      best = daemon;
  }
  if (!placement.stores || best == nullptr || is_up(home)) return best;
  // Another thread may have moved the home first.
  return home_.compare_exchange_strong(home, best) ? best
                                                   : Best(placement, lost);
}

}  // namespace remul::internal
