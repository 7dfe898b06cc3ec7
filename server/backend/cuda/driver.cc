#include "server/backend/cuda/driver.h"

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/backend/cuda/handles.h"
#include "server/backend/cuda/kernels.h"

namespace remul::server {
namespace {

std::string VersionText(int version) {
  return absl::StrFormat("CUDA %d.%d", version / 1000, version % 1000 / 10);
}

// 0 if there is no driver.
int DriverVersion() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

std::string RemedyOf(cudaError_t error) {
  if (DriverVersion() == 0 || error == cudaErrorStubLibrary)
    return "install NVIDIA's driver, or give the container a GPU (--gpus all)";
  switch (error) {
    case cudaErrorInsufficientDriver:
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
      return absl::StrCat("the driver is ", DescribeCudaDriver(),
                          "; upgrade it, or build with its toolkit");
    case cudaErrorNoDevice:
      return "see whether nvidia-smi lists one, and CUDA_VISIBLE_DEVICES";
    case cudaErrorSystemDriverMismatch:
      return "the driver's kernel module and library differ; reboot";
    default:
      return "if nvidia-smi works, load the module nvidia-uvm, as root: "
             "nvidia-modprobe -u -c 0";
  }
}

absl::Status WithRemedy(const absl::Status& status, const std::string& remedy) {
  return absl::FailedPreconditionError(
      absl::StrCat(status.message(), "; ", remedy));
}

}  // namespace

std::string DescribeCudaDriver() {
  return absl::StrCat("for ", VersionText(DriverVersion()),
                      ", and remuld was built with ",
                      VersionText(CUDART_VERSION));
}

absl::StatusOr<int> CountCudaDevices() {
  int count = 0;
  cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count == 0) error = cudaErrorNoDevice;
  if (error == cudaSuccess) return count;
  const absl::Status status = Check(error, "find a GPU");
  return WithRemedy(status, RemedyOf(error));
}

absl::StatusOr<GpuFeatures> MissingFeatures(int ordinal) {
  const auto lacks = [](cudaDeviceAttr attribute, int gpu) {
    int value = 0;
    return Check(cudaDeviceGetAttribute(&value, attribute, gpu), "describe")
               .ok() &&
           value == 0;
  };
  GpuFeatures missing{.memory_pools =
                          lacks(cudaDevAttrMemoryPoolsSupported, ordinal)};
  // One GPU pins for all, so all must agree on how.
  REMUL_ASSIGN_OR_RETURN(const int count, CountCudaDevices());
  for (int gpu = 0; gpu < count; ++gpu)
    missing.host_pointers |=
        lacks(cudaDevAttrCanUseHostPointerForRegisteredMem, gpu);
  return missing;
}

absl::Status RunOneKernel(const cudaDeviceProp& properties, std::byte* memory,
                          cudaStream_t stream) {
  const StridedCopy::Part zeros{.from = nullptr, .to = memory, .count = 1};
  cudaError_t error =
      LaunchRepack({.width = 16, .axes = {}, .parts = {&zeros, 1}}, stream);
  if (error == cudaSuccess) error = cudaStreamSynchronize(stream);
  absl::Status status = Check(error, "run a kernel");
  switch (error) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
      return WithRemedy(
          status,
          absl::StrFormat("build remul for the %s with CUDAARCHS=%d%d, which "
                          "must be 75 or more, or give --devices cpu",
                          properties.name, properties.major, properties.minor));
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
      return WithRemedy(status, RemedyOf(error));
    default:
      return status;
  }
}

std::byte* KernelAddressOn(int ordinal, std::byte* address) {
  EnterGpu(ordinal);
  cudaPointerAttributes memory{};
  const bool pinned =
      Check(cudaPointerGetAttributes(&memory, address), "find memory").ok() &&
      memory.type == cudaMemoryTypeHost && memory.devicePointer != nullptr;
  return pinned ? static_cast<std::byte*>(memory.devicePointer) : address;
}

}  // namespace remul::server
