#include "server/store/lease_table.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "server/core/field.h"

namespace remul::server {

std::string LeaseTable::Open(const Caller& caller,
                             Budget::Reservation counted) {
  std::string lease = NewHandle();
  absl::MutexLock lock(&mutex_);
  leases_.emplace(lease, Lease{caller.tenant, caller.credential,
                               caller.connection, std::move(counted)});
  return lease;
}

absl::Status LeaseTable::Resume(const Caller& caller,
                                const std::string& lease) {
  absl::MutexLock lock(&mutex_);
  REMUL_ASSIGN_OR_RETURN(Lease * found, FindLease(caller.tenant, lease));
  found->credential = caller.credential;
  found->connection = caller.connection;
  ++found->holders;
  found->expiry = Time::max();
  return absl::OkStatus();
}

void LeaseTable::Detach(const std::string& lease, Time now) {
  absl::MutexLock lock(&mutex_);
  const auto found = leases_.find(lease);
  if (found != leases_.end() && --found->second.holders == 0)
    found->second.expiry = now + limits_.lease_grace;
}

absl::Status LeaseTable::Close(Tenant tenant, const std::string& lease) {
  std::vector<Item> items;
  absl::MutexLock lock(&mutex_);
  REMUL_RETURN_IF_ERROR(FindLease(tenant, lease).status());
  End(lease, items);
  return absl::OkStatus();
}

absl::Status LeaseTable::Check(Tenant tenant, const std::string& lease) {
  absl::MutexLock lock(&mutex_);
  return FindLease(tenant, lease).status();
}

absl::StatusOr<std::string> LeaseTable::Add(Tenant tenant,
                                            const std::string& lease, Item item,
                                            Budget::Reservation counted,
                                            const std::string& chosen,
                                            bool held) {
  std::string handle = chosen.empty() ? NewHandle() : chosen;
  absl::MutexLock lock(&mutex_);
  REMUL_ASSIGN_OR_RETURN(Lease * owner, FindLease(tenant, lease));
  if (!chosen.empty() && (!IsHandle(chosen) || entries_.contains(chosen))) {
    return absl::InvalidArgumentError(absl::StrCat(
        "handle is ", Quoted(chosen),
        "; choose 32 new, random hexadecimal digits in lower case"));
  }
  owner->handles.insert(handle);
  if (std::holds_alternative<std::shared_ptr<Upload>>(item))
    uploads_.insert(handle);
  Entry entry{tenant, lease, std::move(item), std::move(counted), held};
  Count(entry, 1, owner->holdings);
  entries_.emplace(handle, std::move(entry));
  return handle;
}

absl::flat_hash_map<uint64_t, LeaseTable::Holdings>
LeaseTable::HoldingsByConnection(Tenant tenant) const {
  absl::flat_hash_map<uint64_t, Holdings> sums;
  absl::MutexLock lock(&mutex_);
  for (const auto& [id, lease] : leases_) {
    if (lease.tenant != tenant || lease.handles.empty()) continue;
    Holdings& sum = sums[lease.connection];
    sum.tensor_bytes += lease.holdings.tensor_bytes;
    sum.held_bytes += lease.holdings.held_bytes;
    sum.region_bytes += lease.holdings.region_bytes;
  }
  return sums;
}

void LeaseTable::Count(const Entry& entry, int sign, Holdings& holdings) {
  if (const auto* region = std::get_if<HostMemory>(&entry.item)) {
    holdings.region_bytes += sign * region->size;
    return;
  }
  const auto* upload = std::get_if<std::shared_ptr<Upload>>(&entry.item);
  const auto& tensor =
      upload != nullptr ? (*upload)->tensor()
                        : std::get<std::shared_ptr<StoredTensor>>(entry.item);
  (entry.held ? holdings.held_bytes : holdings.tensor_bytes) +=
      sign * tensor->layout().bytes();
}

void LeaseTable::Expire(Time now) {
  std::vector<Item> items;
  absl::MutexLock lock(&mutex_);
  // Erasing one element leaves the other iterators valid.
  for (auto next = leases_.begin(); next != leases_.end();) {
    const auto& [id, lease] = *next++;
    if (now >= lease.expiry ||
        (lease.credential != nullptr && lease.credential->revoked))
      End(id, items);
  }
  for (auto next = uploads_.begin(); next != uploads_.end();) {
    const std::string& handle = *next++;
    const auto& upload =
        std::get<std::shared_ptr<Upload>>(entries_.at(handle).item);
    if (now >= upload->last_write() + limits_.upload_idle)
      items.push_back(Extract(handle));
  }
}

absl::Status LeaseTable::Unknown(const Item& kind, const std::string& handle) {
  constexpr const char* kFields[] = {"region", "handle", "upload"};
  return absl::NotFoundError(
      absl::StrCat(kFields[kind.index()], " is ", Quoted(handle),
                   ", which is unknown; it was freed, its lease ended, or the "
                   "server restarted"));
}

absl::StatusOr<LeaseTable::Lease*> LeaseTable::FindLease(
    Tenant tenant, const std::string& lease) {
  if (lease.empty())
    return absl::InvalidArgumentError(
        "lease is missing; get one from OpenLease");
  const auto found = leases_.find(lease);
  if (found != leases_.end() && found->second.tenant == tenant)
    return &found->second;
  return absl::NotFoundError(
      absl::StrCat("lease is ", Quoted(lease),
                   ", which is unknown; it ended, or the server restarted"));
}

void LeaseTable::AnnounceDrop(const Item& item) const {
  if (const auto* region = std::get_if<HostMemory>(&item))
    before_drop_(region->data.get());
  if (const auto* tensor = std::get_if<std::shared_ptr<StoredTensor>>(&item))
    before_drop_(tensor->get());
}

LeaseTable::Item LeaseTable::Extract(const std::string& handle) {
  auto entry = entries_.extract(handle);
  AnnounceDrop(entry.mapped().item);
  Lease& owner = leases_.at(entry.mapped().lease);
  owner.handles.erase(entry.key());
  Count(entry.mapped(), -1, owner.holdings);
  uploads_.erase(entry.key());
  return std::move(entry.mapped().item);
}

void LeaseTable::End(const std::string& lease, std::vector<Item>& items) {
  const auto ended = leases_.extract(lease);
  for (const std::string& handle : ended.mapped().handles) {
    items.push_back(std::move(entries_.extract(handle).mapped().item));
    AnnounceDrop(items.back());
    uploads_.erase(handle);
  }
}

}  // namespace remul::server
