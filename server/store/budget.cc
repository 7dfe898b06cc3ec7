#include "server/store/budget.h"

#include "absl/strings/str_format.h"

namespace remul::server {

Budget::Reservation& Budget::Reservation::operator=(
    Reservation&& other) noexcept {
  std::swap(budget_, other.budget_);
  std::swap(account_, other.account_);
  std::swap(tenant_, other.tenant_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Budget::Reservation::~Reservation() {
  if (budget_ == nullptr) return;
  absl::MutexLock lock(&budget_->mutex_);
  Ledger& ledger = budget_->ledgers_[static_cast<int>(account_)];
  ledger.used -= bytes_;
  ledger.by_tenant[tenant_] -= bytes_;
}

Budget::Account Budget::Open(std::string name, int64_t limit) {
  absl::MutexLock lock(&mutex_);
  ledgers_.push_back({std::move(name), limit});
  return static_cast<Account>(ledgers_.size() - 1);
}

absl::StatusOr<Budget::Reservation> Budget::Reserve(Account account,
                                                    Tenant tenant,
                                                    int64_t bytes) {
  absl::MutexLock lock(&mutex_);
  Ledger& ledger = ledgers_[static_cast<int>(account)];
  if (bytes > ledger.limit - ledger.used) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%d bytes are needed, but the limit of %s is %d and %d are in use; %s",
        bytes, ledger.name, ledger.limit, ledger.used,
        bytes > ledger.limit ? "ask for less, or raise the limit"
                             : "free some, or try again later"));
  }
  ledger.used += bytes;
  ledger.by_tenant[tenant] += bytes;
  Reservation reservation;
  reservation.budget_ = this;
  reservation.account_ = account;
  reservation.tenant_ = tenant;
  reservation.bytes_ = bytes;
  return reservation;
}

int64_t Budget::Limit(Account account) const {
  absl::MutexLock lock(&mutex_);
  return ledgers_[static_cast<int>(account)].limit;
}

int64_t Budget::Used(Account account) const {
  absl::MutexLock lock(&mutex_);
  return ledgers_[static_cast<int>(account)].used;
}

int64_t Budget::Used(Account account, Tenant tenant) const {
  absl::MutexLock lock(&mutex_);
  const auto& by_tenant = ledgers_[static_cast<int>(account)].by_tenant;
  const auto found = by_tenant.find(tenant);
  return found == by_tenant.end() ? 0 : found->second;
}

}  // namespace remul::server
