#ifndef REMUL_SERVER_SERVICE_REQUEST_CACHE_H_
#define REMUL_SERVER_SERVICE_REQUEST_CACHE_H_

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "remul/v1/gemm_service.pb.h"
#include "server/job/job.h"
#include "server/store/store.h"

namespace remul::server {

// A request that has been checked and lowered before.
struct KnownRequest {
  Tenant tenant;
  std::string bytes;
  std::shared_ptr<const Work> work;
  // What it is admitted as.
  double seconds;
  // All of its response but the times.
  v1::ExecuteResponse response;
};

// A serving loop sends the same few requests again and again, with new values
// in the same regions, and checking one takes longer than a GPU needs for its
// share of a merged product. So their work is kept, by their bytes, until the
// store drops any handle or name. Thread-safe.
class RequestCache {
 public:
  explicit RequestCache(Store& store);
  ~RequestCache();

  // Null if the request is not known.
  std::shared_ptr<const KnownRequest> Find(Tenant tenant,
                                           std::string_view bytes)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Changes whenever the cache is emptied.
  uint64_t epoch() const { return epoch_; }
  // `epoch` is from before the request was checked.
  void Add(Tenant tenant, std::string_view bytes, uint64_t epoch,
           std::shared_ptr<const Work> work, double seconds,
           const v1::ExecuteResponse& response) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  void Clear() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Store& store_;
  absl::Mutex mutex_;
  std::atomic<uint64_t> epoch_ = 0;
  // The keys point into the values.
  absl::flat_hash_map<std::pair<Tenant, std::string_view>,
                      std::shared_ptr<const KnownRequest>>
      known_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_REQUEST_CACHE_H_
