#ifndef REMUL_SERVER_CORE_RECYCLER_H_
#define REMUL_SERVER_CORE_RECYCLER_H_

#include <array>
#include <cstddef>
#include <new>

#include "absl/base/config.h"

namespace remul::server {

// Memory for the operators new and delete of a T that every call makes. A
// merged run frees a hundred at once, of which malloc's quick path keeps seven.
// Any thread may give back a block, and keeps it for itself.
template <typename T>
class Recycler {
 public:
  static void* Take() {
    Blocks& own = Own();
    return own.count > 0 ? own.free[--own.count] : ::operator new(sizeof(T));
  }

  static void Give(void* block) {
    Blocks& own = Own();
    if (own.count == kMostKept) return ::operator delete(block);
    own.free[own.count++] = block;
  }

 private:
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  // A kept block would hide a use after its delete.
  static constexpr size_t kMostKept = 0;
#else
  static constexpr size_t kMostKept = 256;
#endif

  struct Blocks {
    ~Blocks() {
      while (count > 0) ::operator delete(free[--count]);
    }

    size_t count = 0;
    std::array<void*, kMostKept> free;
  };

  static Blocks& Own() {
    static thread_local Blocks blocks;
    return blocks;
  }
};

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_RECYCLER_H_
