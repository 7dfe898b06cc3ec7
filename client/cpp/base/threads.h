#ifndef REMUL_CLIENT_CPP_BASE_THREADS_H_
#define REMUL_CLIENT_CPP_BASE_THREADS_H_

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"

namespace remul::internal {

// std::mutex with lock annotations. absl::Mutex would do slow deadlock
// detection in programs that do not turn it off.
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

// While it lasts, threads that this one starts take none of the program's
// signals. A fault or a profiler still reaches its handler.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault :
         {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGPROF})
      sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

template <typename Task>
std::jthread StartThread(Task task) {
  const SignalsBlocked blocked;
  return std::jthread(std::move(task));
}

// Runs `task(0)` to `task(count - 1)` at once, the first on this thread. For
// work of a millisecond or more, beside which starting a thread is cheap.
template <typename Task>
void InParallel(int count, const Task& task) {
  std::vector<std::jthread> threads;
  for (int i = 1; i < count; ++i)
    threads.push_back(StartThread([&task, i] { task(i); }));
  task(0);
}

// A number above 0 that, unlike an address, this process never uses again.
inline int64_t NextSerial() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_BASE_THREADS_H_
