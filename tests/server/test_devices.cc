#include "tests/server/test_devices.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "common/status_macros.h"
#include "server/backend/cpu/cpu_device.h"
#include "server/backend/cuda_module.h"
#include "server/core/limits.h"
#include "tests/server/fake_device.h"

namespace remul::server {
namespace {

absl::StatusOr<std::unique_ptr<Device>> Open(DeviceKind kind) {
  if (kind == DeviceKind::kCpu) return OpenCpuDevice();
  if (kind == DeviceKind::kFake) return std::make_unique<FakeDevice>();
  const char* names =
      kind == DeviceKind::kLimited ? "all" : std::getenv("REMULD_CUDA_WITHOUT");
  const auto without = GpuFeatures::Parse(names != nullptr ? names : "");
  if (!without)
    return absl::InvalidArgumentError(
        "REMULD_CUDA_WITHOUT has an unknown name");
  if (kind == DeviceKind::kLimited) return FakeDevice::OpenWithout(*without);
  REMUL_ASSIGN_OR_RETURN(CudaModule * cuda, CudaModule::Load());
  return cuda->Open(0, {.without = *without});
}

absl::Status FindGpu() {
  REMUL_ASSIGN_OR_RETURN(CudaModule * cuda, CudaModule::Load());
  return cuda->CountDevices().status();
}

}  // namespace

const char* KindName(DeviceKind kind) {
  return kind == DeviceKind::kCpu       ? "Cpu"
         : kind == DeviceKind::kFake    ? "Fake"
         : kind == DeviceKind::kLimited ? "Limited"
                                        : "Cuda";
}

absl::StatusOr<std::unique_ptr<Device>> OpenTestDevice(DeviceKind kind,
                                                       bool tiny_steps) {
  REMUL_ASSIGN_OR_RETURN(std::unique_ptr<Device> device, Open(kind));
  if (tiny_steps) {
    DeviceTraits& traits = device->mutable_traits();
    traits.step_seconds = 1e-3;
    traits.f64_flops = traits.f32_flops = traits.half_flops = 3e8;
    traits.link_bytes_per_second = 16e6;
    traits.memory_bytes_per_second = 64e6;
    // Unless it pins each mapping whole.
    if (traits.pin_piece_bytes < kGiB) traits.pin_piece_bytes = 128 * kKiB;
  }
  return device;
}

void RequireDevice(DeviceKind kind) {
  if (kind != DeviceKind::kCuda) return;
  static const absl::Status kGpu = FindGpu();
  if (kGpu.ok()) return;
  if (std::getenv("REMUL_REQUIRE_GPU") != nullptr)
    GTEST_FAIL() << "no GPU: " << kGpu;
  GTEST_SKIP() << "no GPU: " << kGpu;
}

}  // namespace remul::server
