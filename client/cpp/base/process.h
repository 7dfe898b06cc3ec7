#ifndef REMUL_CLIENT_CPP_BASE_PROCESS_H_
#define REMUL_CLIENT_CPP_BASE_PROCESS_H_

// What a client must know of forks. Nothing here takes a lock, since a fork may
// leave one held for good, and nothing needs a hook to have run.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"

namespace remul::internal {

// Remembers the process that made it.
class Process {
 public:
  // Above 0, and different in a child from what it was in its ancestors.
  static int64_t CurrentId();

  // True in a child of that process. The child must leave alone the threads,
  // locks and connections that it finds.
  bool forked() const { return id_ != CurrentId(); }
  // The same, as FAILED_PRECONDITION.
  absl::Status Check() const;

 private:
  const int64_t id_ = CurrentId();
};

// Keeps `owner`'s object for good, where ending it is not this thread's
// business.
void Leak(std::shared_ptr<void> owner);

// Marks memory that would stay shared with a child, while it lasts.
class SharedRange {
 public:
  SharedRange(const std::byte* data, int64_t bytes);
  SharedRange(const SharedRange&) = delete;
  ~SharedRange();

  // True if `data` is in one that an ancestor of this process made.
  static bool IsInherited(const std::byte* data);

  struct Entry;

 private:
  Entry* entry_;
};

// The socket at which the daemon of an address was last found, by this process
// or an ancestor; empty if none was. A child may be unable to ask over gRPC.
void RememberSocket(const std::string& address, const std::string& socket);
std::string RememberedSocket(const std::string& address);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_BASE_PROCESS_H_
