#include "client/cpp/fleet.h"

#include <algorithm>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/names.h"
#include "client/cpp/parallel.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

// How long an address that does not answer may hold up those that do.
constexpr std::chrono::seconds kProbeTime{2};
// Surveys follow a loss closely, and then thin out.
constexpr std::chrono::milliseconds kShortestPause{100};
constexpr std::chrono::milliseconds kLongestPause{10000};
// Far more than a lease outlives its connection.
constexpr std::chrono::minutes kRetireAfter{2};

std::string Whereabouts(const Stored& tensor) {
  return absl::StrCat(
      tensor.name().empty() ? "an unnamed tensor" : "\"" + tensor.name() + "\"",
      " is on ", tensor.session().endpoint().ToString());
}

}  // namespace

absl::StatusOr<std::shared_ptr<Fleet>> Fleet::Open(Settings settings) {
  const Deadline deadline = After(settings.options.timeout);
  auto fleet = std::make_shared<Fleet>(std::move(settings));
  if (fleet->fixed_) {
    REMUL_RETURN_IF_ERROR(fleet->Probe(fleet->settings_->addresses[0], kNever));
    return fleet;
  }
  const Deadline soon = std::min(deadline, SteadyClock::now() + kProbeTime);
  absl::Status status = fleet->Survey(soon);
  if (fleet->All().empty() && HasPassed(soon) && !HasPassed(deadline))
    status = fleet->Survey(deadline);
  if (fleet->All().empty()) return status;
  {
    // The home must stay when more daemons are found.
    const Lock lock(fleet->mutex_);
    fleet->Best({}, /*stores=*/true, nullptr);
  }
  fleet->watcher_ = std::jthread([&self = *fleet] { self.Watch(); });
  return fleet;
}

Fleet::Fleet(Settings settings)
    : settings_(std::make_shared<Settings>(std::move(settings))),
      fixed_(settings_->socket_alone() || (settings_->addresses.size() == 1 &&
                                           !settings_->addresses[0].is_name())),
      turn_(std::random_device{}()) {}

void Fleet::Close() {
  {
    const Lock lock(mutex_);
    closing_ = true;
    wake_watcher_.notify_one();
  }
  watcher_ = {};
  // A call on one daemon may start another on a second, having chosen that just
  // before a pass began.
  for (int quiet_passes = 0; quiet_passes < 2;) {
    const uint64_t turn = turn_;
    for (Session* session : All()) session->AwaitIdle();
    quiet_passes = turn == turn_ ? quiet_passes + 1 : 0;
  }
  for (Session* session : All()) session->Close();
}

Session& Fleet::Home() {
  if (Session* session = only()) return *session;
  const Lock lock(mutex_);
  const Member* best = Best({}, /*stores=*/true, nullptr);
  return *(best != nullptr ? best->session : members_[0].session);
}

std::vector<Session*> Fleet::Healthy() {
  std::vector<Session*> sessions;
  {
    const Lock lock(mutex_);
    for (const Member& member : members_) {
      if (member.up) sessions.push_back(member.session.get());
    }
  }
  return sessions.empty() ? All() : sessions;
}

std::vector<Session*> Fleet::All() {
  const Lock lock(mutex_);
  std::vector<Session*> sessions;
  sessions.reserve(members_.size());
  for (const Member& member : members_)
    sessions.push_back(member.session.get());
  return sessions;
}

absl::StatusOr<Session*> Fleet::Choose(const Needs& needs) {
  const Lock lock(mutex_);
  ++turn_;
  REMUL_ASSIGN_OR_RETURN(const Demands demands, DemandsOf(needs));
  const Member* member = demands.bound;
  if (member == nullptr) member = Best(demands, needs.stores, nullptr);
  // Then one that was lost may be back.
  if (member == nullptr && !demands.preloaded.empty())
    member = MemberLike(demands.preloaded[0]->session());
  return (member != nullptr ? member : members_.data())->session.get();
}

absl::StatusOr<Fleet::Demands> Fleet::DemandsOf(const Needs& needs) {
  Demands demands;
  const Stored* first = nullptr;
  const auto apart = [&first](const Stored& other) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a call runs on one daemon, but ", Whereabouts(*first), " and ",
        Whereabouts(other), "; store one with `beside` set to the other"));
  };
  for (const Stored* tensor : needs.tensors) {
    if (tensor->preloaded()) {
      demands.preloaded.push_back(tensor);
      continue;
    }
    Member* member = MemberLike(tensor->session());
    if (member == nullptr) {
      return absl::NotFoundError(absl::StrCat(
          Whereabouts(*tensor), ", which is not among this client's daemons"));
    }
    if (first != nullptr && member != demands.bound) return apart(*tensor);
    first = tensor;
    demands.bound = member;
  }
  for (const Stored* tensor : demands.preloaded) {
    if (first != nullptr &&
        !demands.bound->preloaded.contains(tensor->name()) &&
        MemberLike(tensor->session()) != demands.bound)
      return apart(*tensor);
  }
  return demands;
}

Fleet::Member* Fleet::MemberOf(const Session& session) {
  for (Member& member : members_) {
    if (member.session.get() == &session) return &member;
  }
  return nullptr;
}

Fleet::Member* Fleet::MemberLike(const Session& session) {
  Member* like = MemberOf(session);
  if (like != nullptr && like->up) return like;
  const std::string instance = session.instance();
  for (Member& member : members_) {
    if ((like == nullptr || member.up) &&
        (member.session->instance() == instance ||
         member.session->endpoint().target == session.endpoint().target))
      like = &member;
  }
  return like;
}

Fleet::Member* Fleet::Best(const Demands& demands, bool stores,
                           const Session* lost) {
  Member* best = nullptr;
  bool home_is_up = false;
  for (size_t i = 0; i < members_.size(); ++i) {
    Member& member = members_[(turn_ + i) % members_.size()];
    if (!member.up || member.session.get() == lost) continue;
    const bool is_home = member.session.get() == home_;
    home_is_up |= is_home;
    if (!std::all_of(demands.preloaded.begin(), demands.preloaded.end(),
                     [&](const Stored* tensor) {
                       return member.preloaded.contains(tensor->name());
                     }))
      continue;
    if (stores && is_home) return &member;
    if (best == nullptr ||
        member.session->in_flight() < best->session->in_flight())
      best = &member;
  }
  if (stores && best != nullptr && !home_is_up) home_ = best->session.get();
  return best;
}

bool Fleet::IsUp(const std::string& instance) const {
  return std::any_of(members_.begin(), members_.end(), [&](const Member& one) {
    return one.up && one.instance == instance;
  });
}

void Fleet::NoteLost(const Session& lost) {
  if (fixed_) return;
  const Lock lock(mutex_);
  Member* member = MemberOf(lost);
  if (member == nullptr || !std::exchange(member->up, false)) return;
  member->last_known = SteadyClock::now();
  newly_lost_ = true;
  wake_watcher_.notify_one();
}

bool Fleet::IsLost(const Session& session) {
  const Lock lock(mutex_);
  const Member* member = MemberOf(session);
  return member == nullptr || !member->up;
}

Session* Fleet::Replace(const Session& lost, const Needs& needs,
                        Deadline deadline) {
  if (fixed_) return nullptr;
  for (bool surveyed = false;; surveyed = true) {
    {
      const Lock lock(mutex_);
      ++turn_;
      const absl::StatusOr<Demands> demands = DemandsOf(needs);
      if (!demands.ok() || demands->bound != nullptr) return nullptr;
      if (const Member* best = Best(*demands, needs.stores, &lost))
        return best->session.get();
    }
    if (surveyed) return nullptr;
    Survey(std::min(deadline, SteadyClock::now() + kProbeTime)).IgnoreError();
  }
}

absl::Status Fleet::Survey(Deadline deadline) {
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
      const Endpoint& endpoint = member.session->endpoint();
      if (targets.contains(endpoint.target)) {
        member.last_known = SteadyClock::now();
        // It may have been restarted between two calls, with other files.
        if (member.up && member.instance != member.session->instance())
          missing.push_back(endpoint);
      } else if (!member.up) {
        // A name may drop a daemon that still has the client's tensors.
        missing.push_back(endpoint);
      }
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

absl::Status Fleet::Probe(const Endpoint& endpoint, Deadline deadline) {
  const auto at_endpoint = [&](const Member& member) {
    return member.session->endpoint().target == endpoint.target;
  };
  Member probed;
  {
    const Lock lock(mutex_);
    const auto known = std::ranges::find_if(members_, at_endpoint);
    if (known != members_.end()) probed.session = known->session;
  }
  const bool is_new = probed.session == nullptr;
  if (is_new) {
    probed.session =
        std::make_shared<Session>(weak_from_this(), endpoint, settings_);
  }
  absl::Status status = probed.session->Reach(deadline);
  if (status.ok() && !fixed_) {
    status = ListNames(*probed.session, "", deadline,
                       [&](const v1::TensorInfo& info) {
                         if (info.preloaded())
                           probed.preloaded.insert(info.name());
                         return absl::OkStatus();
                       });
  }
  if (absl::IsDeadlineExceeded(status)) {
    status = absl::UnavailableError(
        absl::StrCat("remuld did not answer in time at ", endpoint.ToString()));
  }
  if (status.ok()) {
    probed.instance = probed.session->instance();
    probed.last_known = SteadyClock::now();
    const Lock lock(mutex_);
    seen_[endpoint.target] = probed.instance;
    if (!is_new) {
      const auto known = std::ranges::find_if(members_, at_endpoint);
      known->up = false;
      probed.up = !IsUp(probed.instance);
      *known = std::move(probed);
      return status;
    }
    // Else it is another address of a daemon that is in use.
    if (!IsUp(probed.instance)) {
      only_ = members_.empty() ? probed.session.get() : nullptr;
      members_.push_back(std::move(probed));
      return status;
    }
  }
  if (is_new) probed.session->Close();
  return status;
}

void Fleet::Retire() {
  std::vector<Session*> gone;
  {
    const std::lock_guard surveying(surveying_);
    const Lock lock(mutex_);
    for (auto at = members_.begin();
         at != members_.end() && members_.size() > 1;) {
      if (at->up || !HasPassed(at->last_known + kRetireAfter)) {
        ++at;
        continue;
      }
      seen_.erase(at->session->endpoint().target);
      gone.push_back(retired_.emplace_back(std::move(at->session)).get());
      at = members_.erase(at);
    }
    if (members_.size() == 1) only_ = members_[0].session.get();
  }
  for (Session* session : gone) session->Close(/*retired=*/true);
}

void Fleet::Watch() {
  for (auto pause = kShortestPause;;) {
    {
      Lock lock(mutex_);
      Deadline next = SteadyClock::now() + pause;
      pause = std::min(2 * pause, kLongestPause);
      while (!closing_ && !HasPassed(next)) {
        if (std::exchange(newly_lost_, false)) {
          pause = kShortestPause;
          next = std::min(next, SteadyClock::now() + pause);
        }
        wake_watcher_.wait_until(lock, next);
      }
      if (closing_) return;
    }
    Survey(SteadyClock::now() + kProbeTime).IgnoreError();
    Retire();
  }
}

}  // namespace remul::internal
