#include "server/store/budget.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "common/retry.h"

namespace remul::server {
namespace {

bool WouldHog(int64_t held, int64_t amount, int64_t room) {
  return held > 0 && held + amount > 3 * (room - amount);
}

std::string QuotaName(const Budget::Rules& rules) {
  return absl::StrFormat("tenant's quota of %s (in the token file)",
                         rules.name.substr(0, rules.name.find(" (")));
}

}  // namespace

void Budget::Reservation::Release() const {
  const auto [budget, account, tenant, connection, amount] = held_;
  absl::MutexLock lock(&budget->mutex_);
  Ledger& ledger = budget->ledgers_[static_cast<int>(account)];
  ledger.used -= amount;
  ledger.by_tenant[tenant].used -= amount;
  if (connection == 0) return;
  const auto held = ledger.by_connection.find(connection);
  held->second -= amount;
  if (held->second == 0) ledger.by_connection.erase(held);
}

Budget::Holding Budget::Ledger::Of(Tenant tenant) const {
  const auto found = by_tenant.find(tenant);
  return found == by_tenant.end() ? Holding() : found->second;
}

absl::Status Budget::Ledger::Refusal(Tenant tenant, int64_t amount) const {
  const Holding own = Of(tenant);
  const bool possible = amount <= std::min(rules.limit, own.quota);
  const bool by_quota =
      possible ? own.quota - own.used < Room(own) : own.quota < rules.limit;
  const int64_t room = std::min(Room(own), own.quota - own.used);
  const char* remedy = "free some, or try again later";
  if (!possible) {
    remedy = by_quota ? "ask for less, or raise the quota"
                      : "ask for less, or raise the limit";
  } else if (amount <= room) {
    remedy =
        "the rest is kept for other callers, so free some or try again later";
  }
  return WithRetryMs(
      absl::ResourceExhaustedError(absl::StrFormat(
          "this needs %d %s, but the %s is %d and %s; %s", amount, rules.unit,
          by_quota ? QuotaName(rules) : "limit of " + rules.name,
          by_quota ? own.quota : rules.limit,
          tenant >= Tenant::kFirstNamed
              ? absl::StrFormat("this tenant holds %d", own.used)
              : absl::StrFormat("%d are in use", used),
          remedy)),
      possible ? rules.retry_ms : 0);
}

Budget::Account Budget::Open(Rules rules) {
  absl::MutexLock lock(&mutex_);
  ledgers_.push_back({std::move(rules)});
  return static_cast<Account>(ledgers_.size() - 1);
}

void Budget::SetQuotas(Tenant tenant, const Quotas& quotas) {
  absl::MutexLock lock(&mutex_);
  for (Ledger& ledger : ledgers_) {
    if (ledger.rules.quota != nullptr)
      ledger.by_tenant[tenant].quota = quotas.*ledger.rules.quota;
  }
}

absl::StatusOr<Budget::Reservation> Budget::Reserve(Account account,
                                                    Tenant tenant,
                                                    int64_t amount,
                                                    uint64_t connection) {
  Reservation reservation;
  if (amount == 0) return reservation;
  absl::ReleasableMutexLock lock(&mutex_);
  Ledger& ledger = ledgers_[static_cast<int>(account)];
  Holding& own = ledger.by_tenant[tenant];
  const int64_t room = std::min(ledger.Room(own), own.quota - own.used);
  if (amount > room || (ledger.rules.shared && !ledger.rules.per_tenant &&
                        tenant >= Tenant::kFirstNamed &&
                        WouldHog(own.used, amount, ledger.Room(own))))
    return ledger.Refusal(tenant, amount);
  if (ledger.rules.shared && connection != 0) {
    int64_t& held = ledger.by_connection[connection];
    if (WouldHog(held, amount, room)) return ledger.Refusal(tenant, amount);
    held += amount;
    reservation.held_.connection = connection;
  }
  ledger.used += amount;
  own.used += amount;
  reservation.held_.budget = this;
  reservation.held_.account = account;
  reservation.held_.tenant = tenant;
  reservation.held_.amount = amount;
  // That also completes the stores above, so the copy does not stall on them.
  lock.Release();
  return reservation;
}

std::optional<int64_t> Budget::Quota(Account account, Tenant tenant) const {
  absl::MutexLock lock(&mutex_);
  const int64_t quota = ledgers_[static_cast<int>(account)].Of(tenant).quota;
  return quota == Quotas::kNone ? std::nullopt : std::optional(quota);
}

int64_t Budget::Limit(Account account, Tenant tenant) const {
  absl::MutexLock lock(&mutex_);
  const Ledger& ledger = ledgers_[static_cast<int>(account)];
  return std::min(ledger.rules.limit, ledger.Of(tenant).quota);
}

int64_t Budget::Room(Account account, Tenant tenant) const {
  absl::MutexLock lock(&mutex_);
  const Ledger& ledger = ledgers_[static_cast<int>(account)];
  const Holding own = ledger.Of(tenant);
  return std::min(ledger.Room(own), own.quota - own.used);
}

int64_t Budget::Used(Account account) const {
  absl::MutexLock lock(&mutex_);
  return ledgers_[static_cast<int>(account)].used;
}

int64_t Budget::Used(Account account, Tenant tenant) const {
  absl::MutexLock lock(&mutex_);
  return ledgers_[static_cast<int>(account)].Of(tenant).used;
}

std::vector<Budget::Use> Budget::Stats() const {
  absl::MutexLock lock(&mutex_);
  std::vector<Use> uses;
  for (const Ledger& ledger : ledgers_) {
    Use& use = uses.emplace_back(Use{ledger.rules});
    for (const auto& [tenant, own] : ledger.by_tenant) {
      use.by_tenant[tenant] = own.used;
      if (own.quota != Quotas::kNone) use.quotas[tenant] = own.quota;
    }
  }
  return uses;
}

}  // namespace remul::server
