#include "server/service/tenant_table.h"

#include <openssl/sha.h>

#include <algorithm>
#include <utility>

namespace remul::server {

TenantTable::Digest TenantTable::DigestOf(std::string_view token) {
  Digest digest;
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(),
         digest.data());
  return digest;
}

void TenantTable::Set(std::span<const TenantSpec> specs) {
  absl::MutexLock lock(&mutex_);
  wants_tokens_ = true;
  auto old = std::exchange(valid_, {});
  for (const TenantSpec& spec : specs) {
    if (!FindLocked(spec.name)) names_.push_back(spec.name);
    const Tenant tenant = *FindLocked(spec.name);
    budget_.SetQuotas(tenant, spec.quotas);
    for (const std::string& token : spec.tokens) {
      const Digest digest = DigestOf(token);
      Credential*& credential = valid_[digest];
      if (const auto kept = old.find(digest);
          kept != old.end() && kept->second->tenant == tenant) {
        credential = old.extract(kept).mapped();
      } else {
        credential = &credentials_.emplace_back();
        credential->tenant = tenant;
      }
      credential->weight = spec.weight;
    }
  }
  for (const auto& [digest, credential] : old) credential->revoked = true;
}

absl::Status TenantTable::Authenticate(std::string_view token,
                                       Caller& caller) const {
  absl::ReaderMutexLock lock(&mutex_);
  caller.tenant = wants_tokens_ ? Tenant::kServer : Tenant::kDefault;
  if (!wants_tokens_) return absl::OkStatus();
  if (token.empty())
    return absl::UnauthenticatedError(
        "this server wants a token; give the client one, or set REMUL_TOKEN");
  const auto found = valid_.find(DigestOf(token));
  if (found == valid_.end())
    return absl::UnauthenticatedError(
        "the token is unknown, or has been revoked");
  caller.credential = found->second;
  caller.tenant = found->second->tenant;
  return absl::OkStatus();
}

std::optional<Tenant> TenantTable::Find(const std::string& name) const {
  absl::ReaderMutexLock lock(&mutex_);
  return FindLocked(name);
}

std::optional<Tenant> TenantTable::FindLocked(const std::string& name) const {
  const auto first =
      static_cast<int>(wants_tokens_ ? Tenant::kFirstNamed : Tenant::kDefault);
  const auto found = std::find(names_.begin() + first, names_.end(), name);
  if (found == names_.end()) return std::nullopt;
  return static_cast<Tenant>(found - names_.begin());
}

std::string TenantTable::NameOf(Tenant tenant) const {
  absl::ReaderMutexLock lock(&mutex_);
  return names_[static_cast<size_t>(tenant)];
}

}  // namespace remul::server
