#ifndef REMUL_SERVER_BACKEND_TRANSLATING_DEVICE_H_
#define REMUL_SERVER_BACKEND_TRANSLATING_DEVICE_H_

#include <memory>

#include "server/backend/device.h"
#include "server/backend/fallbacks.h"

namespace remul::server {

// A device that takes host addresses, made of one whose kernels reach pinned
// memory elsewhere. It has each mapping pinned whole, since separate pieces
// would not lie side by side there.
std::unique_ptr<Device> NewTranslatingDevice(std::unique_ptr<Device> gpu,
                                             KernelAddress kernel_address);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_TRANSLATING_DEVICE_H_
