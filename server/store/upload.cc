#include "server/store/upload.h"

#include "absl/strings/str_format.h"

namespace remul::server {

absl::Status Upload::Claim(Range range, Time now) {
  absl::MutexLock lock(&mutex_);
  last_write_ = now;
  if (range.size == 0) return absl::OkStatus();
  const auto next = claimed_.upper_bound(range.begin);
  if (next != claimed_.end() && next->second < range.end()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("offset is %d and data has %d bytes, but bytes %d to "
                        "%d were written before; write each once",
                        range.begin, range.size, next->second, next->first));
  }
  // A stream's chunks follow one another, and join into one entry.
  const auto before = claimed_.extract(range.begin);
  claimed_[range.end()] = before.empty() ? range.begin : before.mapped();
  return absl::OkStatus();
}

void Upload::MarkWritten(Range range) {
  absl::MutexLock lock(&mutex_);
  written_ += range.size;
}

absl::Status Upload::CheckComplete() const {
  absl::MutexLock lock(&mutex_);
  if (written_ == tensor_->layout().bytes()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "upload has %d of its %d bytes, and is dropped; begin it again", written_,
      tensor_->layout().bytes()));
}

Time Upload::last_write() const {
  absl::MutexLock lock(&mutex_);
  return last_write_;
}

}  // namespace remul::server
