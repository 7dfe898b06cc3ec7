#include "server/service/durable/committer.h"

#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/field.h"

namespace remul::server {

absl::Status NotWritten(const std::string& name, const absl::Status& status) {
  return {absl::IsFailedPrecondition(status) ? absl::StatusCode::kInternal
                                             : status.code(),
          absl::StrFormat("name is %s, which stays as it was, since the change "
                          "could not be written to the data folder: %s",
                          Quoted(name), status.message())};
}

absl::Status Committer::Commit(Change& change) {
  Waiting own{change};
  absl::MutexLock lock(&mutex_);
  waiting_.push_back(&own);
  while (!own.done) {
    if (committing_) {
      committed_.Wait(&mutex_);
      continue;
    }
    committing_ = true;
    const std::vector<Waiting*> group = TakeGroup();
    mutex_.Unlock();
    CommitGroup(group);
    mutex_.Lock();
    for (Waiting* member : group) member->done = true;
    committing_ = false;
    committed_.SignalAll();
  }
  return own.status;
}

void Committer::Expire(Time now) {
  std::vector<Edit> removals;
  absl::MutexLock lock(&mutex_);
  // With the lock held to the end, no other commit can begin.
  while (committing_) committed_.Wait(&mutex_);
  for (auto& [tenant, name] : names_.Expire(now))
    removals.push_back({.record = {tenants_.NameOf(tenant), std::move(name)}});
  std::vector<Edit*> edits;
  edits.reserve(removals.size());
  for (Edit& removal : removals) edits.push_back(&removal);
  // If this fails, the next start finds them expired.
  folder_.Commit(edits).IgnoreError();
}

std::vector<Committer::Waiting*> Committer::TakeGroup() {
  absl::flat_hash_set<std::pair<Tenant, std::string_view>> taken;
  std::vector<Waiting*> group;
  std::vector<Waiting*> later;
  for (Waiting* waiting : waiting_) {
    bool free = true;
    for (const Edit& edit : waiting->change.edits)
      free &=
          taken.emplace(waiting->change.caller.tenant, edit.record.name).second;
    (free ? group : later).push_back(waiting);
  }
  waiting_ = std::move(later);
  return group;
}

absl::Status Committer::Check(const Change& change) {
  const Tenant tenant = change.caller.tenant;
  if (change.swaps.empty()) {
    const Record& record = change.edits[0].record;
    absl::Status status =
        names_.CheckRemoval(tenant, record.name, change.generation);
    const bool only_on_disk =
        absl::IsNotFound(status) && change.generation == 0 &&
        folder_.Find(record.tenant, record.name).value_or(0) != 0;
    return only_on_disk ? absl::OkStatus() : status;
  }
  REMUL_RETURN_IF_ERROR(change.caller.Check(Clock::now()));
  for (const Swap& swap : change.swaps)
    REMUL_RETURN_IF_ERROR(names_.Check(tenant, swap));
  return absl::OkStatus();
}

void Committer::CommitGroup(std::span<Waiting* const> group) {
  std::vector<Edit*> edits;
  for (Waiting* member : group) {
    Change& change = member->change;
    member->status = Check(change);
    if (!member->status.ok()) continue;
    for (size_t i = 0; i < change.swaps.size(); ++i) {
      const uint64_t generation = names_.NewGeneration();
      change.swaps[i].entry.generation = generation;
      change.edits[i].record.generation = static_cast<int64_t>(generation);
    }
    for (Edit& edit : change.edits) edits.push_back(&edit);
  }
  const absl::Status written = folder_.Commit(edits);
  for (Waiting* member : group) {
    if (!member->status.ok()) continue;
    const Change& change = member->change;
    const std::string& name = change.edits[0].record.name;
    if (!written.ok()) {
      member->status = NotWritten(name, written);
    } else if (change.swaps.empty()) {
      names_.Remove(change.caller.tenant, name, 0).IgnoreError();
    } else {
      names_.Set(change.caller.tenant, change.swaps);
    }
  }
}

}  // namespace remul::server
