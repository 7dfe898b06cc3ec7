#ifndef REMUL_SERVER_BACKEND_CUDA_DRIVER_H_
#define REMUL_SERVER_BACKEND_CUDA_DRIVER_H_

// What the host's driver offers, and what to do where that is too little.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "server/backend/gpu_features.h"

namespace remul::server {

// As CudaModule::DescribeDriver and CudaModule::CountDevices.
std::string DescribeCudaDriver();
absl::StatusOr<int> CountCudaDevices();

// Those of host pointers and memory pools that a GPU lacks.
absl::StatusOr<GpuFeatures> MissingFeatures(int ordinal);

// Zeroes 16 aligned bytes of the GPU's by a kernel, and waits for that. A GPU
// that the module has no code for seems healthy until then.
absl::Status RunOneKernel(const cudaDeviceProp& properties, std::byte* memory,
                          cudaStream_t stream);

// A KernelAddress.
std::byte* KernelAddressOn(int ordinal, std::byte* address);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_DRIVER_H_
