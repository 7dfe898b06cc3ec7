#ifndef REMUL_SERVER_BACKEND_CUDA_MODULE_H_
#define REMUL_SERVER_BACKEND_CUDA_MODULE_H_

// The CUDA back end is a module, loaded on demand, so that one remuld also
// starts on hosts that have no CUDA libraries.

#include <memory>

#include "absl/status/statusor.h"
#include "server/backend/device.h"

namespace remul::server {

class CudaModule {
 public:
  // The module stays loaded. An error says why it cannot be.
  static absl::StatusOr<CudaModule*> Load();

  // One or more; otherwise an error that says why there is no GPU.
  virtual absl::StatusOr<int> CountDevices() = 0;
  virtual absl::StatusOr<std::unique_ptr<Device>> Open(int ordinal) = 0;

 protected:
  ~CudaModule() = default;
};

// The module's one export.
extern "C" __attribute__((visibility("default"))) CudaModule* RemulCudaModule();

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_MODULE_H_
