// Preloaded, this makes threads start late, as they may on a busy host: those
// of each library or program that has $REMUL_LATE_THREADS in its file's name.

#include <dlfcn.h>
#include <pthread.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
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

bool IsLate(void* code) {
  Dl_info library;
  if (dladdr(code, &library) == 0) return false;
  const std::string name = std::filesystem::path(library.dli_fname).filename();
  return name.find(std::getenv("REMUL_LATE_THREADS")) != std::string::npos;
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int pthread_create(pthread_t* thread,
                              const pthread_attr_t* attributes,
                              void* (*run)(void*), void* argument) noexcept {
  static const auto kCreate = reinterpret_cast<decltype(&pthread_create)>(
      dlsym(RTLD_NEXT, "pthread_create"));
  if (!IsLate(reinterpret_cast<void*>(run)))
    return kCreate(thread, attributes, run, argument);
  return kCreate(thread, attributes, StartLate,
                 std::make_unique<Start>(Start{run, argument}).release());
}
