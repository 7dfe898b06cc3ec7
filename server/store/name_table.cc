#include "server/store/name_table.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "server/core/field.h"

namespace remul::server {
namespace {

const char* KindName(NameKind kind) {
  if (kind == NameKind::kIndex) return "index";
  return kind == NameKind::kTensor ? "tensor" : "program";
}

absl::Status Unused(const std::string& name, const char* kind) {
  return absl::NotFoundError(
      absl::StrFormat("name is %s, which holds no %s; store one under it first",
                      Quoted(name), kind));
}

}  // namespace

absl::Status CheckGeneration(const std::string& name, uint64_t held,
                             uint64_t expected) {
  if (held == expected) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "if_generation is %d but %s holds generation %d; look the name up again",
      expected, Quoted(name), held));
}

absl::Status CheckKind(const NameEntry& entry, NameKind kind) {
  if (entry.kind() == kind) return absl::OkStatus();
  return absl::NotFoundError(absl::StrFormat(
      "name is %s, which holds %s %s and no %s", Quoted(entry.name),
      entry.kind() == NameKind::kIndex ? "an" : "a", KindName(entry.kind()),
      KindName(kind)));
}

std::string CutPage(std::vector<NameEntry>& list, size_t size) {
  if (list.size() <= size) return "";
  list.resize(size);
  return list.back().name;
}

absl::StatusOr<NameEntry> NameTable::Find(Tenant tenant,
                                          const std::string& name,
                                          NameKind kind) const {
  const Key key(tenant, name);
  absl::MutexLock lock(&mutex_);
  const auto found = names_.find(key);
  if (found == names_.end()) return Unused(name, KindName(kind));
  REMUL_RETURN_IF_ERROR(CheckKind(found->second, kind));
  return found->second;
}

absl::Status NameTable::Remove(Tenant tenant, const std::string& name,
                               uint64_t generation) {
  const Key key(tenant, name);
  NameEntry old;
  absl::MutexLock lock(&mutex_);
  REMUL_RETURN_IF_ERROR(CheckRemovalLocked(key, generation));
  old = Extract(key);
  return absl::OkStatus();
}

absl::Status NameTable::Check(Tenant tenant, const Swap& swap) const {
  absl::MutexLock lock(&mutex_);
  return CheckLocked({tenant, swap.entry.name}, swap.expected);
}

absl::Status NameTable::Commit(Tenant tenant, std::span<Swap> swaps) {
  std::vector<NameEntry> old;
  absl::MutexLock lock(&mutex_);
  for (const Swap& swap : swaps) {
    REMUL_RETURN_IF_ERROR(
        CheckLocked({tenant, swap.entry.name}, swap.expected));
  }
  for (Swap& swap : swaps) {
    swap.entry.generation = NewGenerationLocked();
    old.push_back(SetLocked(tenant, swap.entry));
  }
  return absl::OkStatus();
}

absl::Status NameTable::CheckRemoval(Tenant tenant, const std::string& name,
                                     uint64_t generation) const {
  absl::MutexLock lock(&mutex_);
  return CheckRemovalLocked({tenant, name}, generation);
}

uint64_t NameTable::NewGeneration() {
  absl::MutexLock lock(&mutex_);
  return NewGenerationLocked();
}

void NameTable::Set(Tenant tenant, std::span<const Swap> swaps) {
  std::vector<NameEntry> old;
  old.reserve(swaps.size());
  absl::MutexLock lock(&mutex_);
  for (const Swap& swap : swaps) old.push_back(SetLocked(tenant, swap.entry));
}

void NameTable::SkipGenerations(uint64_t last) {
  absl::MutexLock lock(&mutex_);
  last_generation_ = std::max(last_generation_, last);
}

bool NameTable::MoveIndex(Tenant tenant, const NameEntry& entry,
                          std::shared_ptr<const StoredIndex> moved) {
  absl::MutexLock lock(&mutex_);
  const auto found = names_.find({tenant, entry.name});
  if (found == names_.end() || found->second.index != entry.index) return false;
  found->second.index = std::move(moved);
  return true;
}

void NameTable::Freeze(Tenant tenant, const std::string& name) {
  absl::MutexLock lock(&mutex_);
  names_.at({tenant, name}).preloaded = true;
}

std::vector<NameEntry> NameTable::List(Tenant tenant, const std::string& prefix,
                                       const std::string& after, size_t count,
                                       NameKind kind) const {
  absl::MutexLock lock(&mutex_);
  std::vector<NameEntry> page;
  for (auto next = after < prefix ? names_.lower_bound({tenant, prefix})
                                  : names_.upper_bound({tenant, after});
       page.size() < count && next != names_.end() &&
       next->first.first == tenant && next->first.second.starts_with(prefix);
       ++next) {
    if (next->second.kind() == kind) page.push_back(next->second);
  }
  return page;
}

std::vector<NameTable::Key> NameTable::Expire(Time now) {
  std::vector<Key> keys;
  std::vector<NameEntry> old;
  absl::MutexLock lock(&mutex_);
  while (!by_expiry_.empty() && by_expiry_.begin()->first <= now) {
    old.push_back(Extract(keys.emplace_back(by_expiry_.begin()->second)));
  }
  return keys;
}

Time NameTable::FirstExpiry() const {
  absl::MutexLock lock(&mutex_);
  return by_expiry_.empty() ? Time::max() : by_expiry_.begin()->first;
}

absl::Status NameTable::CheckRemovalLocked(const Key& key,
                                           uint64_t generation) const {
  if (!names_.contains(key))
    return Unused(key.second, "tensor, program or index");
  return CheckLocked(
      key, generation != 0 ? std::optional(generation) : std::nullopt);
}

uint64_t NameTable::NewGenerationLocked() {
  last_generation_ =
      std::max<uint64_t>(last_generation_ + 1, absl::ToUnixMicros(absl::Now()));
  return last_generation_;
}

NameEntry NameTable::SetLocked(Tenant tenant, const NameEntry& entry) {
  const Key key(tenant, entry.name);
  NameEntry old = Extract(key);
  names_.emplace(key, entry);
  by_expiry_.emplace(entry.expiry, key);
  return old;
}

absl::Status NameTable::CheckLocked(const Key& key,
                                    std::optional<uint64_t> expected) const {
  const auto found = names_.find(key);
  if (found != names_.end() && found->second.preloaded) {
    return absl::FailedPreconditionError(
        absl::StrFormat("name is %s, which the server preloaded and keeps as "
                        "it is; use another name",
                        Quoted(key.second)));
  }
  if (!expected) return absl::OkStatus();
  return CheckGeneration(key.second,
                         found == names_.end() ? 0 : found->second.generation,
                         *expected);
}

NameEntry NameTable::Extract(const Key& key) {
  auto entry = names_.extract(key);
  if (entry.empty()) return {};
  before_drop_(entry.mapped().source());
  by_expiry_.erase({entry.mapped().expiry, key});
  return std::move(entry.mapped());
}

}  // namespace remul::server
