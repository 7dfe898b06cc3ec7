#ifndef REMUL_SERVER_STORE_BUDGET_H_
#define REMUL_SERVER_STORE_BUDGET_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/core/caller.h"

namespace remul::server {

// The most that one tenant may hold.
struct Quotas {
  static constexpr int64_t kNone = std::numeric_limits<int64_t>::max();

  // On each device.
  int64_t device_bytes = kNone;
  int64_t pinned_bytes = kNone;
  int64_t queued_bytes = kNone;
  int64_t descriptors = kNone;
};

// Counts what is scarce before it is taken, in all and by tenant. Thread-safe.
class Budget {
 public:
  // One scarce thing.
  enum class Account : int {};  // NOLINT(performance-enum-size)

  struct Rules {
    // For metrics, with `device` where it is one device's.
    const char* key = "";
    std::optional<int> device;
    // For errors. It should end with the flag that sets the limit, in brackets.
    std::string name;
    const char* unit = "bytes";
    int64_t limit = 0;
    // The limit holds for each tenant, and not for their sum.
    bool per_tenant = false;
    // A connection or a named tenant that has some may hold at most three times
    // what is then left, so that a flood leaves room for others.
    bool shared = false;
    int64_t Quotas::*quota = nullptr;
    // Above 0 if it comes free by itself, in about this long.
    int64_t retry_ms = 0;
  };

  struct Use {
    Rules rules;
    absl::flat_hash_map<Tenant, int64_t> by_tenant;
    // Of those that have one.
    absl::flat_hash_map<Tenant, int64_t> quotas;
  };

  // Holds some of an account until it is dropped.
  class Reservation {
   public:
    Reservation() = default;
    Reservation(Reservation&& other) noexcept
        : held_(std::exchange(other.held_, {})) {}
    Reservation& operator=(Reservation&& other) noexcept {
      std::swap(held_, other.held_);
      return *this;
    }
    ~Reservation() {
      if (held_.amount != 0) Release();
    }

   private:
    friend class Budget;

    struct Held {
      Budget* budget = nullptr;
      Account account{};
      Tenant tenant{};
      uint64_t connection = 0;
      int64_t amount = 0;
    };

    void Release() const;

    Held held_;
  };

  Account Open(Rules rules) ABSL_LOCKS_EXCLUDED(mutex_);
  // They hold for the accounts that are open. Lowering one frees nothing.
  void SetQuotas(Tenant tenant, const Quotas& quotas)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // RESOURCE_EXHAUSTED if a rule forbids it; a named tenant is told nothing of
  // the others' use. The budget must outlive the result.
  absl::StatusOr<Reservation> Reserve(Account account, Tenant tenant,
                                      int64_t amount, uint64_t connection = 0)
      ABSL_LOCKS_EXCLUDED(mutex_);

  std::optional<int64_t> Quota(Account account, Tenant tenant) const
      ABSL_LOCKS_EXCLUDED(mutex_);
  // The limit, or the tenant's quota where that is lower.
  int64_t Limit(Account account, Tenant tenant = Tenant::kServer) const
      ABSL_LOCKS_EXCLUDED(mutex_);
  // What is left of both.
  int64_t Room(Account account, Tenant tenant = Tenant::kServer) const
      ABSL_LOCKS_EXCLUDED(mutex_);
  int64_t Used(Account account) const ABSL_LOCKS_EXCLUDED(mutex_);
  int64_t Used(Account account, Tenant tenant) const
      ABSL_LOCKS_EXCLUDED(mutex_);
  std::vector<Use> Stats() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Holding {
    int64_t used = 0;
    int64_t quota = Quotas::kNone;
  };
  struct Ledger {
    Holding Of(Tenant tenant) const;
    // What is left of the limit for a tenant that has `own`.
    int64_t Room(const Holding& own) const {
      return rules.limit - (rules.per_tenant ? own.used : used);
    }
    absl::Status Refusal(Tenant tenant, int64_t amount) const;

    Rules rules;
    int64_t used = 0;
    absl::flat_hash_map<Tenant, Holding> by_tenant;
    // Only those that hold some.
    absl::flat_hash_map<uint64_t, int64_t> by_connection;
  };

  mutable absl::Mutex mutex_;
  std::vector<Ledger> ledgers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_BUDGET_H_
