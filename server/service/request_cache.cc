#include "server/service/request_cache.h"

#include <utility>

namespace remul::server {
namespace {

// These bound the cache's memory, and the time that emptying it takes.
constexpr size_t kMostRequests = 4096;
constexpr size_t kMostRequestBytes = 1024;

}  // namespace

RequestCache::RequestCache(Store& store) : store_(store) {
  store_.before_drop = [this] {
    absl::MutexLock lock(&mutex_);
    Clear();
  };
}

RequestCache::~RequestCache() {
  store_.before_drop = [] {};
}

std::shared_ptr<const KnownRequest> RequestCache::Find(Tenant tenant,
                                                       std::string_view bytes) {
  absl::MutexLock lock(&mutex_);
  const auto found = known_.find({tenant, bytes});
  return found == known_.end() ? nullptr : found->second;
}

void RequestCache::Add(Tenant tenant, std::string_view bytes, uint64_t epoch,
                       std::shared_ptr<const Work> work, double seconds,
                       const v1::ExecuteResponse& response) {
  if (bytes.size() > kMostRequestBytes) return;
  auto request = std::make_shared<const KnownRequest>(KnownRequest{
      tenant, std::string(bytes), std::move(work), seconds, response});
  absl::MutexLock lock(&mutex_);
  if (epoch != epoch_) return;
  if (known_.size() == kMostRequests) Clear();
  known_.try_emplace({tenant, request->bytes}, request);
}

void RequestCache::Clear() {
  ++epoch_;
  known_.clear();
}

}  // namespace remul::server
