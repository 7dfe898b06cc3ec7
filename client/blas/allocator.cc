// The client part is loaded so that it and its libraries find their own symbols
// before the program's. They would then miss a malloc that the program has put
// in place of the C library's, and free memory to the wrong one. These come
// first in their search, and lead to the program's.

#include <dlfcn.h>

#include <atomic>
#include <cstddef>

namespace {

// `kSelf` is the routine that asks. This runs before any constructor has.
template <auto kSelf>
decltype(kSelf) Programs(const char* name) {
  static constinit std::atomic<void*> known = nullptr;
  void* routine = known.load(std::memory_order_relaxed);
  if (routine == nullptr) {
    routine = dlsym(dlopen(nullptr, RTLD_LAZY), name);
    known.store(routine, std::memory_order_relaxed);
  }
  return reinterpret_cast<decltype(kSelf)>(routine);
}

}  // namespace

extern "C" {

void* malloc(size_t size) noexcept { return Programs<malloc>("malloc")(size); }

void* calloc(size_t nmemb, size_t size) noexcept {
  return Programs<calloc>("calloc")(nmemb, size);
}

void* realloc(void* ptr, size_t size) noexcept {
  return Programs<realloc>("realloc")(ptr, size);
}

void free(void* ptr) noexcept { Programs<free>("free")(ptr); }

void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return Programs<aligned_alloc>("aligned_alloc")(alignment, size);
}

int posix_memalign(void** memptr, size_t alignment, size_t size) noexcept {
  return Programs<posix_memalign>("posix_memalign")(memptr, alignment, size);
}

}  // extern "C"
