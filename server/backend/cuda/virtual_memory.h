#ifndef REMUL_SERVER_BACKEND_CUDA_VIRTUAL_MEMORY_H_
#define REMUL_SERVER_BACKEND_CUDA_VIRTUAL_MEMORY_H_

// Device::ReserveAddresses and Device::AllocatePages for a GPU. Only the driver
// has these calls. They are looked up through the runtime, so that the module
// loads on a host without a driver.

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "server/backend/device.h"

namespace remul::server {

// 0 if the GPU cannot map pages. Then the other two must not be called.
int64_t GpuPageBytes(int ordinal);
absl::StatusOr<DeviceResource> ReserveGpuAddresses(int ordinal, int64_t bytes);
absl::StatusOr<std::unique_ptr<DevicePages>> AllocateGpuPages(int ordinal,
                                                              int64_t bytes);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_VIRTUAL_MEMORY_H_
