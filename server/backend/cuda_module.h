#ifndef REMUL_SERVER_BACKEND_CUDA_MODULE_H_
#define REMUL_SERVER_BACKEND_CUDA_MODULE_H_

// The CUDA back end is a module, loaded on demand, so that one remuld also
// starts on hosts that have no CUDA libraries.

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/backend/device.h"
#include "server/backend/gpu_features.h"
#include "server/core/limits.h"

namespace remul::server {

struct CudaOptions {
  // As in DeviceTraits: 0 or more, and 1 or more.
  int64_t workspace_bytes = 32 * kMiB;
  int algorithms = 8;
  // What to do without even if the GPU has it.
  GpuFeatures without;
};

class CudaModule {
 public:
  // The module stays loaded. An error says why it cannot be.
  static absl::StatusOr<CudaModule*> Load();

  // Its version and the toolkit's, for people.
  virtual std::string DescribeDriver() = 0;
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
