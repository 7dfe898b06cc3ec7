#ifndef REMUL_SERVER_SERVICE_PREPARED_CALLS_H_
#define REMUL_SERVER_SERVICE_PREPARED_CALLS_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "remul/v1/gemm_service.pb.h"
#include "server/job/job.h"
#include "server/scheduler/choose_device.h"
#include "server/store/store.h"

namespace remul::server {

// A request that has been checked and lowered before.
struct PreparedCall {
  // Null if it has not been lowered for `device`.
  std::shared_ptr<const Work> WorkOn(int device) const;

  Tenant tenant;
  std::string request;
  // The stored tensors and regions that it names; see DropObserver.
  std::vector<const void*> sources;
  // One for each device that has run it.
  absl::InlinedVector<std::shared_ptr<const Work>, 1> works;
  // Set if its device is to be chosen each time.
  std::optional<DeviceNeeds> needs;
  Cost cost;
  // All of its response but the times.
  v1::ExecuteResponse response;
};

// A serving loop sends the same few requests again and again, with new values
// in the same regions, and checking one takes longer than a GPU needs for its
// share of a merged product. So their work is kept, by their bytes, until the
// store drops a tensor or a region that they name, or until a full cache finds
// them unused for longest. Thread-safe.
class PreparedCalls {
 public:
  explicit PreparedCalls(Store& store, int64_t capacity_bytes = 32 * kMiB);
  ~PreparedCalls();

  // Null if the request is not known.
  std::shared_ptr<const PreparedCall> Find(Tenant tenant,
                                           std::string_view request)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Changes whenever the store drops anything.
  uint64_t epoch() const { return epoch_; }
  // Whether a request of this size could be kept.
  bool Fits(size_t request_bytes) const;
  // `epoch` is from before the request was checked. The call has one work, and
  // takes over those that an equal one has for other devices.
  void Add(PreparedCall call, uint64_t epoch) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Entry {
    std::shared_ptr<const PreparedCall> call;
    int64_t bytes;
    // It has been found since it was put first.
    bool used = false;
  };
  // Points into its call. Abseil hashes its own view far more quickly.
  using Key = std::pair<Tenant, absl::string_view>;

  void Drop(const void* source) ABSL_LOCKS_EXCLUDED(mutex_);
  void Remove(const PreparedCall& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Store& store_;
  const int64_t capacity_bytes_;
  absl::Mutex mutex_;
  std::atomic<uint64_t> epoch_ = 0;
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // The newest first. One that has been used goes first again when it is last.
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Key, std::list<Entry>::iterator> by_request_
      ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<const void*, absl::flat_hash_set<const PreparedCall*>>
      by_source_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_PREPARED_CALLS_H_
