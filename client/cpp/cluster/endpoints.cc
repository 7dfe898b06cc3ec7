#include "client/cpp/cluster/endpoints.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/base/threads.h"
#include "client/cpp/cluster/names.h"

namespace remul::internal {
namespace {

// Surveys follow a loss closely, and then thin out.
constexpr std::chrono::milliseconds kTick{100};
constexpr int64_t kMostTicksApart = 100;
// Far more than a lease outlives its connection.
constexpr std::chrono::minutes kRetireAfter{2};

}  // namespace

Endpoints::Endpoints(Settings settings)
    : settings_(std::make_shared<Settings>(std::move(settings))),
      fixed_(settings_->socket_alone() ||
             (settings_->addresses.size() == 1 &&
              !settings_->addresses[0].is_name())) {}

absl::Status Endpoints::Open(std::weak_ptr<Cluster> cluster) {
  cluster_ = std::move(cluster);
  if (fixed_) return Probe(settings_->addresses[0], kNever);
  const Deadline deadline = After(settings_->options.timeout);
  const Deadline soon = Sooner(kProbeTime, deadline);
  absl::Status status = Survey(soon);
  if (All().empty() && HasPassed(soon) && !HasPassed(deadline))
    status = Survey(deadline);
  if (All().empty()) return status;
  watcher_.Post([this] { Watch(); }, Sooner(kTick));
  pinger_.Post([this] { FindFrozen(); });
  return absl::OkStatus();
}

void Endpoints::Close() {
  pinger_.Stop();
  watcher_.Stop();
  for (Daemon* daemon : All()) daemon->Close();
}

Daemons Endpoints::All() const {
  Daemons daemons;
  const Lock lock(mutex_);
  for (const Member& member : members_) daemons.push_back(member.daemon.get());
  return daemons;
}

bool Endpoints::HasPreloaded(const Daemon& daemon,
                             const std::string& name) const {
  const Lock lock(mutex_);
  return std::ranges::any_of(members_, [&](const Member& member) {
    return member.daemon.get() == &daemon && member.preloaded.contains(name);
  });
}

bool Endpoints::IsUp(const std::string& instance) const {
  return std::ranges::any_of(members_, [&](const Member& member) {
    return !member.daemon->lost() && member.instance == instance;
  });
}

absl::Status Endpoints::Survey(Deadline deadline) {
  const std::unique_lock surveying(surveying_, deadline);
  if (!surveying) return TimedOut();
  std::vector<absl::Status> outcomes;
  std::vector<Endpoint> missing;
  absl::flat_hash_set<std::string> targets;
  for (const Endpoint& address : settings_->addresses) {
    const absl::StatusOr<std::vector<Endpoint>> found = Resolve(address);
    if (!found.ok()) {
      outcomes.push_back(found.status());
      continue;
    }
    const Lock lock(mutex_);
    for (const Endpoint& endpoint : *found) {
      if (targets.insert(endpoint.target).second &&
          !IsUp(seen_[endpoint.target]))
        missing.push_back(endpoint);
    }
  }
  {
    const Lock lock(mutex_);
    for (Member& member : members_) {
      const Endpoint& endpoint = member.daemon->endpoint();
      const bool listed = targets.contains(endpoint.target);
      const bool lost = member.daemon->lost();
      if (listed || !lost) member.last_known = SteadyClock::now();
      // A name may drop a daemon that still has the client's tensors. And one
      // may have been restarted between two calls, with other files.
      if (lost ? !listed
               : listed && member.instance != member.daemon->instance())
        missing.push_back(endpoint);
    }
  }
  const size_t first = outcomes.size();
  outcomes.resize(first + missing.size());
  if (!missing.empty()) {
    InParallel(static_cast<int>(missing.size()), [&](int index) {
      outcomes[first + index] = Probe(missing[index], deadline);
    });
  }
  absl::Status all;
  for (const absl::Status& outcome : outcomes) {
    if (outcome.ok()) continue;
    // A refusal says more than silence does.
    all = {
        all.ok() || absl::IsUnavailable(all) ? outcome.code() : all.code(),
        absl::StrCat(all.message(), all.ok() ? "" : "; ", outcome.message())};
  }
  return all;
}

absl::Status Endpoints::Probe(const Endpoint& endpoint, Deadline deadline) {
  const auto at_endpoint = [&](const Member& member) {
    return member.daemon->endpoint().target == endpoint.target;
  };
  Member probed;
  {
    const Lock lock(mutex_);
    const auto known = std::ranges::find_if(members_, at_endpoint);
    if (known != members_.end()) probed.daemon = known->daemon;
  }
  const bool is_new = probed.daemon == nullptr;
  if (is_new) {
    probed.daemon = std::make_shared<Daemon>(cluster_, endpoint, settings_);
  }
  absl::Status status = probed.daemon->Reach(deadline);
  StoredRefs tensors;
  if (status.ok() && !fixed_)
    status =
        ListNames(*probed.daemon, NameKind::kTensor, "", deadline, tensors);
  for (const auto& tensor : tensors) {
    if (tensor->preloaded()) probed.preloaded.insert(tensor->name());
  }
  if (absl::IsDeadlineExceeded(status)) {
    status = absl::UnavailableError(
        absl::StrCat("remuld did not answer in time at ", endpoint.ToString()));
  }
  if (status.ok()) {
    probed.instance = probed.daemon->instance();
    probed.last_known = SteadyClock::now();
    const Lock lock(mutex_);
    seen_[endpoint.target] = probed.instance;
    if (!is_new) {
      const auto known = std::ranges::find_if(members_, at_endpoint);
      known->instance.clear();
      probed.daemon->set_lost(IsUp(probed.instance));
      *known = std::move(probed);
      return status;
    }
    // Else it is another address of a daemon that is in use.
    if (!IsUp(probed.instance)) {
      only_ = members_.empty() ? probed.daemon.get() : nullptr;
      members_.push_back(std::move(probed));
      return status;
    }
  }
  if (is_new) probed.daemon->Close();
  return status;
}

void Endpoints::Retire() {
  Daemons gone;
  {
    const std::lock_guard surveying(surveying_);
    const Lock lock(mutex_);
    for (auto at = members_.begin();
         at != members_.end() && members_.size() > 1;) {
      if (!at->daemon->lost() || !HasPassed(at->last_known + kRetireAfter)) {
        ++at;
        continue;
      }
      seen_.erase(at->daemon->endpoint().target);
      gone.push_back(retired_.emplace_back(std::move(at->daemon)).get());
      at = members_.erase(at);
    }
    if (members_.size() == 1) only_ = members_[0].daemon.get();
  }
  for (Daemon* daemon : gone) daemon->Close(/*retired=*/true);
}

void Endpoints::Watch() {
  const int64_t lost = std::ranges::count_if(All(), &Daemon::lost);
  ticks_ = lost > std::exchange(lost_, lost) ? 1 : ticks_ + 1;
  if (std::has_single_bit<uint64_t>(ticks_) || ticks_ % kMostTicksApart == 0) {
    Survey(Sooner(kProbeTime)).IgnoreError();
    Retire();
  }
  watcher_.Post([this] { Watch(); }, Sooner(kTick));
}

void Endpoints::FindFrozen() {
  const Daemons all = All();
  const int64_t up = std::ranges::count(all, false, &Daemon::lost);
  // With no other to turn to, calls are better left waiting.
  for (Daemon* daemon : all)
    daemon->CheckFrozen(/*may_freeze=*/up > (daemon->lost() ? 0 : 1));
  pinger_.Post([this] { FindFrozen(); }, Sooner(std::chrono::seconds(1)));
}

}  // namespace remul::internal
