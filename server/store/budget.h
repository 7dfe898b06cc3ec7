#ifndef REMUL_SERVER_STORE_BUDGET_H_
#define REMUL_SERVER_STORE_BUDGET_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/core/caller.h"

namespace remul::server {

// Counts bytes before they are allocated, in all and by tenant. Thread-safe.
class Budget {
 public:
  // One kind of memory.
  enum class Account : int {};

  // Holds bytes of an account until it is dropped.
  class Reservation {
   public:
    Reservation() = default;
    Reservation(Reservation&& other) noexcept { *this = std::move(other); }
    Reservation& operator=(Reservation&& other) noexcept;
    ~Reservation();

   private:
    friend class Budget;

    Budget* budget_ = nullptr;
    Account account_{};
    Tenant tenant_{};
    int64_t bytes_ = 0;
  };

  // `name` stands in errors, and should say which flag sets the limit.
  Account Open(std::string name, int64_t limit) ABSL_LOCKS_EXCLUDED(mutex_);

  // RESOURCE_EXHAUSTED past the limit. The budget must outlive the result.
  absl::StatusOr<Reservation> Reserve(Account account, Tenant tenant,
                                      int64_t bytes)
      ABSL_LOCKS_EXCLUDED(mutex_);

  int64_t Limit(Account account) const ABSL_LOCKS_EXCLUDED(mutex_);
  int64_t Used(Account account) const ABSL_LOCKS_EXCLUDED(mutex_);
  int64_t Used(Account account, Tenant tenant) const
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Ledger {
    std::string name;
    int64_t limit;
    int64_t used = 0;
    absl::flat_hash_map<Tenant, int64_t> by_tenant;
  };

  mutable absl::Mutex mutex_;
  std::vector<Ledger> ledgers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_BUDGET_H_
