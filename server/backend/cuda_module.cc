#include "server/backend/cuda_module.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"

namespace remul::server {

absl::StatusOr<CudaModule*> CudaModule::Load() {
  void* library = dlopen("libremul_cuda.so", RTLD_NOW | RTLD_LOCAL);
  void* entry =
      library == nullptr ? nullptr : dlsym(library, "RemulCudaModule");
  if (entry == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("the CUDA back end cannot be loaded: ", dlerror()));
  }
  return reinterpret_cast<decltype(&RemulCudaModule)>(entry)();
}

}  // namespace remul::server
