#ifndef REMUL_SERVER_STORE_UPLOAD_H_
#define REMUL_SERVER_STORE_UPLOAD_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/btree_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "server/core/caller.h"
#include "server/core/matrix_batch.h"
#include "server/store/stored_tensor.h"

namespace remul::server {

// A tensor that is being written in ranges of bytes, each exactly once, so
// that it is complete when their sizes add up. Thread-safe.
class Upload {
 public:
  Upload(std::shared_ptr<StoredTensor> tensor, int device, std::string lease,
         Time now)
      : tensor_(std::move(tensor)),
        device_(device),
        lease_(std::move(lease)),
        last_write_(now) {}

  const std::shared_ptr<StoredTensor>& tensor() const { return tensor_; }
  int device() const { return device_; }
  const std::string& lease() const { return lease_; }

  // Gives the right to write `range`, which is within the tensor, unless some
  // of it was claimed before.
  absl::Status Claim(Range range, Time now) ABSL_LOCKS_EXCLUDED(mutex_);
  // A claimed range has reached the device.
  void MarkWritten(Range range) ABSL_LOCKS_EXCLUDED(mutex_);

  absl::Status CheckComplete() const ABSL_LOCKS_EXCLUDED(mutex_);
  Time last_write() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  const std::shared_ptr<StoredTensor> tensor_;
  const int device_;
  const std::string lease_;
  mutable absl::Mutex mutex_;
  // The starts of the claimed ranges, by their ends.
  absl::btree_map<int64_t, int64_t> claimed_ ABSL_GUARDED_BY(mutex_);
  int64_t written_ ABSL_GUARDED_BY(mutex_) = 0;
  Time last_write_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_UPLOAD_H_
