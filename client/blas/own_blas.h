#ifndef REMUL_CLIENT_BLAS_OWN_BLAS_H_
#define REMUL_CLIENT_BLAS_OWN_BLAS_H_

#include <atomic>

namespace remul::blas {

// Finds the routine of one name that a caller would have reached without this
// library. That may differ by caller, since each Python module can bring a BLAS
// that the rest of the program does not see. Thread-safe, and free of locks, so
// that a fork cannot catch it holding one.
class OwnRoutine {
 public:
  constexpr explicit OwnRoutine(const char* name) : name_(name) {}

  // `caller` is an address in the calling code. Null if the program has no such
  // routine.
  void* For(const void* caller) {
    for (const Site* known = known_.load(std::memory_order_acquire);
         known != nullptr; known = known->next) {
      if (known->caller == nullptr || known->caller == caller)
        return known->routine;
    }
    return Find(caller);
  }
  // Ends the program, for lack of the routine.
  [[noreturn]] void Abort() const;

 private:
  // A place that calls, and its routine. Never freed.
  struct Site {
    // Null for all.
    const void* caller;
    void* routine;
    const Site* next;
  };

  void* Find(const void* caller);

  const char* const name_;
  std::atomic<const Site*> known_ = nullptr;
};

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_OWN_BLAS_H_
