#ifndef REMUL_SERVER_BACKEND_CPU_HOST_PAGES_H_
#define REMUL_SERVER_BACKEND_CPU_HOST_PAGES_H_

// Device::ReserveAddresses and Device::AllocatePages for host memory.

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "server/backend/device.h"

namespace remul::server {

int64_t HostPageBytes();
absl::StatusOr<DeviceResource> ReserveHostAddresses(int64_t bytes);
std::unique_ptr<DevicePages> NewHostPages(int64_t bytes);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CPU_HOST_PAGES_H_
