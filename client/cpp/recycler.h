#ifndef REMUL_CLIENT_CPP_RECYCLER_H_
#define REMUL_CLIENT_CPP_RECYCLER_H_

#include <cstddef>
#include <new>
#include <vector>

#include "client/cpp/mutex.h"

namespace remul::internal {

// Memory for objects that one thread makes and another ends, which is malloc's
// slowest case. Thread-safe.
class Recycler {
 public:
  static constexpr size_t kBytes = 8192;

  ~Recycler() {
    for (void* memory : spare_) ::operator delete(memory);
  }

  void* Take() ABSL_LOCKS_EXCLUDED(mutex_) {
    const Lock lock(mutex_);
    if (spare_.empty()) return ::operator new(kBytes);
    void* memory = spare_.back();
    spare_.pop_back();
    return memory;
  }

  void Return(void* memory) ABSL_LOCKS_EXCLUDED(mutex_) {
    const Lock lock(mutex_);
    if (spare_.size() == kMostSpare) return ::operator delete(memory);
    spare_.push_back(memory);
  }

 private:
  static constexpr size_t kMostSpare = 512;

  Mutex mutex_;
  std::vector<void*> spare_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_RECYCLER_H_
