#ifndef REMUL_SERVER_SERVICE_TRANSFER_TICKET_TABLE_H_
#define REMUL_SERVER_SERVICE_TRANSFER_TICKET_TABLE_H_

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/service/transfer/carrier.h"
#include "server/store/lease_table.h"

namespace remul::server {

// The carriers of the streamed calls in progress, by ticket. Thread-safe.
class TicketTable {
 public:
  std::string Add(std::shared_ptr<Carrier> carrier)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    std::string ticket = NewHandle();
    absl::MutexLock lock(&mutex_);
    carriers_[ticket] = std::move(carrier);
    return ticket;
  }

  void Remove(const std::string& ticket) ABSL_LOCKS_EXCLUDED(mutex_) {
    absl::MutexLock lock(&mutex_);
    carriers_.erase(ticket);
  }

  // Null if the ticket is unknown, or not of `tenant` where that is given.
  std::shared_ptr<Carrier> Find(const std::string& ticket,
                                std::optional<Tenant> tenant) const
      ABSL_LOCKS_EXCLUDED(mutex_) {
    absl::MutexLock lock(&mutex_);
    const auto found = carriers_.find(ticket);
    if (found == carriers_.end() ||
        (tenant && found->second->owner().tenant != *tenant))
      return nullptr;
    return found->second;
  }

 private:
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<Carrier>> carriers_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_TRANSFER_TICKET_TABLE_H_
