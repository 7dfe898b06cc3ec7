#ifndef REMUL_SERVER_BACKEND_CUDA_MODULE_H_
#define REMUL_SERVER_BACKEND_CUDA_MODULE_H_

// The CUDA back end is a module, loaded on demand, so that one remuld also
// starts on hosts that have no CUDA libraries.

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "server/backend/device.h"
#include "server/core/limits.h"

namespace remul::server {

// What the DeviceTraits of the same names will be.
struct CudaOptions {
  // 0 or more.
  int64_t workspace_bytes = 32 * kMiB;
  // 1 or more.
  int algorithms = 8;
};

class CudaModule {
 public:
  // The module stays loaded. An error says why it cannot be.
  static absl::StatusOr<CudaModule*> Load();

  // One or more; otherwise an error that says why there is no GPU.
  virtual absl::StatusOr<int> CountDevices() = 0;
  virtual absl::StatusOr<std::unique_ptr<Device>> Open(
      int ordinal, const CudaOptions& options = {}) = 0;

 protected:
  ~CudaModule() = default;
};

// The module's one export.
extern "C" __attribute__((visibility("default"))) CudaModule* RemulCudaModule();

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_MODULE_H_
