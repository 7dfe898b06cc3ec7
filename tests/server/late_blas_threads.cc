// Preloaded into remuld, this makes OpenBLAS's threads start late, as they may
// on a busy host.

#include <dlfcn.h>
#include <pthread.h>

#include <chrono>
#include <memory>
#include <string_view>
#include <thread>

namespace {

struct Start {
  void* (*run)(void*);
  void* argument;
};

void* StartLate(void* given) {
  const Start start = *std::unique_ptr<Start>(static_cast<Start*>(given));
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  return start.run(start.argument);
}

bool IsInOpenBlas(void* code) {
  Dl_info library;
  return dladdr(code, &library) != 0 &&
         std::string_view(library.dli_fname).find("libopenblas") !=
             std::string_view::npos;
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int pthread_create(pthread_t* thread,
                              const pthread_attr_t* attributes,
                              void* (*run)(void*), void* argument) noexcept {
  static const auto kCreate = reinterpret_cast<decltype(&pthread_create)>(
      dlsym(RTLD_NEXT, "pthread_create"));
  if (!IsInOpenBlas(reinterpret_cast<void*>(run)))
    return kCreate(thread, attributes, run, argument);
  return kCreate(thread, attributes, StartLate,
                 std::make_unique<Start>(Start{run, argument}).release());
}
