#ifndef REMUL_SERVER_BACKEND_FALLBACKS_H_
#define REMUL_SERVER_BACKEND_FALLBACKS_H_

// How a GPU is used that lacks some of the GpuFeatures.

#include <cstddef>
#include <functional>
#include <memory>

#include "server/backend/device.h"
#include "server/backend/gpu_features.h"

namespace remul::server {

// The address at which kernels reach a byte of pinned memory. Any other address
// stays as it is.
using KernelAddress = std::function<std::byte*(std::byte*)>;

// Plans a product of each kind, and gives those of `epilogues` and `fp8` that
// the device's traits promise but its library has no algorithm for.
GpuFeatures FeaturesWithoutAlgorithms(Device& gpu);

// A device, not yet in use, whose traits keep its callers from what is
// `missing`, and whose library's name lists that. Memory pools are the GPU's
// own affair. `kernel_address` is called only without host pointers.
std::unique_ptr<Device> WithFallbacks(std::unique_ptr<Device> gpu,
                                      const GpuFeatures& missing,
                                      KernelAddress kernel_address);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_FALLBACKS_H_
