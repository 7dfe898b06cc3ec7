#ifndef REMUL_REMOTE_INDEX_H_
#define REMUL_REMOTE_INDEX_H_

#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "remul/index_call.h"

namespace remul {

namespace internal {
class IndexRef;
}  // namespace internal

// An index on the server. It follows its name: each call uses what the name
// holds then. Any client of the same server may use it. Cheap to copy, and
// thread-safe.
class RemoteIndex {
 public:
  explicit RemoteIndex(std::shared_ptr<internal::IndexRef> index)
      : index_(std::move(index)) {}

  const std::string& name() const;
  // As of when it was made or found, or last changed through this object.
  IndexInfo info() const;

  // Drops the name, through the client that made this.
  absl::Status Delete(absl::Duration timeout = kNoTimeout) const;

 private:
  friend class Client;

  std::shared_ptr<internal::IndexRef> index_;
};

}  // namespace remul

#endif  // REMUL_REMOTE_INDEX_H_
