// A distribution's Abseil is not built for ThreadSanitizer, which then cannot
// see its locks and reference counts. These take their place, call them, and
// say what they order.

#include <dlfcn.h>

#include <mutex>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);
// Its graph of lock orders is guarded by a spin lock, which cannot be shown.
extern "C" const char* __tsan_default_suppressions() {
  return "called_from_lib:libabsl_graphcycles_internal.so\n";
}
// NOLINTEND(readability-identifier-naming)

namespace {

// The library's version of the function that calls this.
template <typename Function>
__attribute__((noinline)) Function* Original() {
  Dl_info caller;
  dladdr(__builtin_return_address(0), &caller);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, caller.dli_sname));
}

}  // namespace

void absl::Mutex::Lock() {
  static auto* const kLock = Original<void(Mutex*)>();
  kLock(this);
  __tsan_acquire(this);
}

bool absl::Mutex::TryLock() {
  static auto* const kTryLock = Original<bool(Mutex*)>();
  if (!kTryLock(this)) return false;
  __tsan_acquire(this);
  return true;
}

void absl::Mutex::Unlock() {
  static auto* const kUnlock = Original<void(Mutex*)>();
  __tsan_release(this);
  kUnlock(this);
}

void absl::CondVar::Wait(Mutex* mu) {
  static auto* const kWait = Original<void(CondVar*, Mutex*)>();
  __tsan_release(mu);
  kWait(this, mu);
  __tsan_acquire(mu);
}

bool absl::CondVar::WaitWithTimeout(Mutex* mu, absl::Duration timeout) {
  static auto* const kWait = Original<bool(CondVar*, Mutex*, absl::Duration)>();
  __tsan_release(mu);
  const bool timed_out = kWait(this, mu, timeout);
  __tsan_acquire(mu);
  return timed_out;
}

void absl::Status::UnrefNonInlined(uintptr_t rep) {
  static auto* const kUnref = Original<void(uintptr_t)>();
  static std::mutex order;
  const std::lock_guard lock(order);
  kUnref(rep);
}
