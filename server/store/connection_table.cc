#include "server/store/connection_table.h"

#include <utility>

namespace remul::server {

void ConnectionTable::Remover::operator()(ConnectionTable* table) const {
  absl::MutexLock lock(&table->mutex_);
  table->entries_.erase(connection);
}

ConnectionTable::Registration ConnectionTable::Add(const Caller& caller,
                                                   Peer peer) {
  absl::MutexLock lock(&mutex_);
  entries_[caller.connection] = {caller.tenant, std::move(peer)};
  return {this, Remover{caller.connection}};
}

void ConnectionTable::CountCall(const Caller& caller, bool failed) {
  absl::MutexLock lock(&mutex_);
  if (Entry* entry = Find(caller)) {
    ++entry->calls;
    if (failed) ++entry->failed_calls;
  }
}

absl::btree_map<uint64_t, ConnectionTable::Entry> ConnectionTable::List(
    Tenant tenant) const {
  absl::btree_map<uint64_t, Entry> own;
  absl::MutexLock lock(&mutex_);
  for (const auto& [connection, entry] : entries_) {
    if (entry.tenant == tenant) own.emplace(connection, entry);
  }
  return own;
}

ConnectionTable::Entry* ConnectionTable::Find(const Caller& caller) {
  const auto found = entries_.find(caller.connection);
  return found != entries_.end() && found->second.tenant == caller.tenant
             ? &found->second
             : nullptr;
}

}  // namespace remul::server
