#include "client/blas/own_blas.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <cstdlib>

namespace remul::blas {
namespace {

bool IsOurs(void* symbol) {
  Dl_info theirs;
  Dl_info ours;
  return dladdr(symbol, &theirs) != 0 &&
         dladdr(reinterpret_cast<void*>(&IsOurs), &ours) != 0 &&
         theirs.dli_fbase == ours.dli_fbase;
}

// Looks in a loaded library and those that it needs. If `name` is there, they
// stay loaded for good.
void* LookIn(const char* library, const char* name) {
  void* const handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* const symbol = dlsym(handle, name);
  if (symbol != nullptr && !IsOurs(symbol)) return symbol;
  dlclose(handle);
  return nullptr;
}

// For a caller that came by a tail call or through a pointer.
void* LookEverywhere(const char* name) {
  struct Search {
    int skip;
    char library[4096];
  };
  // The loader may not be entered during its own walk, so each library takes
  // one.
  for (int index = 0;; ++index) {
    Search search{index};
    const auto copy_name = [](dl_phdr_info* info, size_t, void* data) {
      Search& search = *static_cast<Search*>(data);
      if (search.skip-- > 0) return 0;
      std::snprintf(search.library, sizeof(search.library), "%s",
                    info->dlpi_name);
      return 1;
    };
    if (dl_iterate_phdr(copy_name, &search) == 0) return nullptr;
    if (void* symbol = LookIn(search.library, name)) return symbol;
  }
}

}  // namespace

void* OwnRoutine::Find(const void* caller) {
  Site found{nullptr, dlsym(RTLD_NEXT, name_)};
  if (found.routine == nullptr) {
    found.caller = caller;
    Dl_info info;
    if (dladdr(caller, &info) != 0)
      found.routine = LookIn(info.dli_fname, name_);
    if (found.routine == nullptr) found.routine = LookEverywhere(name_);
    dlerror();
  }
  if (found.routine == nullptr) return nullptr;
  if (auto* kept = static_cast<Site*>(std::malloc(sizeof(Site)))) {
    *kept = found;
    while (!known_.compare_exchange_weak(kept->next, kept)) {
    }
  }
  return found.routine;
}

void OwnRoutine::Abort() const {
  std::fprintf(stderr,
               "remul: %s was called, but the program has no BLAS with it\n",
               name_);
  std::abort();
}

}  // namespace remul::blas
