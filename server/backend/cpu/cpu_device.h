#ifndef REMUL_SERVER_BACKEND_CPU_CPU_DEVICE_H_
#define REMUL_SERVER_BACKEND_CPU_CPU_DEVICE_H_

#include <memory>

#include "server/backend/device.h"

namespace remul::server {

// A device that multiplies by OpenBLAS. It is one of `count`, which share the
// host's memory equally.
std::unique_ptr<Device> OpenCpuDevice(int count = 1);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CPU_CPU_DEVICE_H_
