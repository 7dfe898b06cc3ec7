#ifndef REMUL_SERVER_SERVICE_TENANT_TABLE_H_
#define REMUL_SERVER_SERVICE_TENANT_TABLE_H_

#include <array>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "server/core/caller.h"
#include "server/store/budget.h"

namespace remul::server {

// One tenant, as the operator describes it.
struct TenantSpec {
  std::string name;
  std::vector<std::string> tokens;
  double weight = 1;
  Quotas quotas;
};

// Who may call, and as which tenant. Until Set is first called, everyone may,
// as the tenant "default". Thread-safe.
class TenantTable {
 public:
  explicit TenantTable(Budget& budget) : budget_(budget) {}

  // Revokes every token that `specs` do not give to the same tenant as before.
  // Their names and tokens differ. A name keeps its Tenant for good.
  void Set(std::span<const TenantSpec> specs) ABSL_LOCKS_EXCLUDED(mutex_);

  // Sets the caller's tenant and credential. A caller who is refused has the
  // tenant kServer.
  absl::Status Authenticate(std::string_view token, Caller& caller) const
      ABSL_LOCKS_EXCLUDED(mutex_);

  std::optional<Tenant> Find(const std::string& name) const
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Empty for kServer.
  std::string NameOf(Tenant tenant) const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  // Tokens are kept and compared as digests, so that timing tells nothing of
  // them.
  using Digest = std::array<unsigned char, 32>;

  static Digest DigestOf(std::string_view token);
  std::optional<Tenant> FindLocked(const std::string& name) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  Budget& budget_;
  mutable absl::Mutex mutex_;
  bool wants_tokens_ ABSL_GUARDED_BY(mutex_) = false;
  // By Tenant.
  std::vector<std::string> names_ ABSL_GUARDED_BY(mutex_) = {"", "default"};
  // The revoked ones stay, since calls may still point to them.
  std::deque<Credential> credentials_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Digest, Credential*> valid_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_TENANT_TABLE_H_
