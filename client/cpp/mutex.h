#ifndef REMUL_CLIENT_CPP_MUTEX_H_
#define REMUL_CLIENT_CPP_MUTEX_H_

// std::mutex with lock annotations. absl::Mutex would do slow deadlock
// detection in programs that do not turn it off.

#include <pthread.h>

#include <mutex>

#include "absl/base/thread_annotations.h"

namespace remul::internal {

class ABSL_LOCKABLE Mutex : public std::mutex {
 public:
  // It is held for far less time than sleeping takes, so a waiter spins first.
  Mutex() { *native_handle() = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; }
};

class ABSL_SCOPED_LOCKABLE Lock : public std::unique_lock<std::mutex> {
 public:
  explicit Lock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : unique_lock(mutex) {}
  ~Lock() ABSL_UNLOCK_FUNCTION() = default;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_MUTEX_H_
