#include "server/backend/fallbacks.h"

#include <utility>

#include "server/backend/translating_device.h"

namespace remul::server {
namespace {

// A linear layer, whose layout suits every type.
bool CanPlan(Device& gpu, GemmTypes types, bool bias = false,
             Activation activation = Activation::kNone) {
  constexpr int64_t kSize = 256;
  const GemmShape::Matrix rows{false, kSize, 0};
  return gpu
      .Plan({.types = types,
             .batch = 1,
             .m = kSize,
             .n = kSize,
             .k = kSize,
             .a = rows,
             .b = {true, kSize, 0},
             .d = rows,
             .bias = bias,
             .activation = activation,
             .workspace_bytes = gpu.traits().workspace_bytes})
      .ok();
}

bool CanPlanEpilogues(Device& gpu, GemmTypes types) {
  for (const Activation activation :
       {Activation::kNone, Activation::kRelu, Activation::kGelu}) {
    // It is fused only into a half type.
    if (activation == Activation::kGelu && SizeOf(types.d) > 2) continue;
    if (!CanPlan(gpu, types, false, activation) ||
        !CanPlan(gpu, types, true, activation))
      return false;
  }
  return true;
}

}  // namespace

GpuFeatures FeaturesWithoutAlgorithms(Device& gpu) {
  GpuFeatures missing;
  const DeviceTraits& traits = gpu.traits();
  for (const DType a : kAllDTypes) {
    for (const DType b : kAllDTypes) {
      for (const DType d : kAllDTypes) {
        const GemmTypes types{a, b, d};
        if (!IsOffered(types) || !traits.Takes(a, b)) continue;
        if (IsFp8(a)) {
          // As f16 they keep their epilogues, and so do the other types.
          missing.fp8 = missing.fp8 || !CanPlan(gpu, types) ||
                        (traits.fuses && !CanPlanEpilogues(gpu, types));
        } else if (traits.fuses && a != DType::kI8 && !IsComplex(a)) {
          missing.epilogues =
              missing.epilogues ||
              (CanPlan(gpu, types) && !CanPlanEpilogues(gpu, types));
        }
      }
    }
  }
  return missing;
}

std::unique_ptr<Device> WithFallbacks(std::unique_ptr<Device> gpu,
                                      const GpuFeatures& missing,
                                      KernelAddress kernel_address) {
  DeviceTraits& traits = gpu->mutable_traits();
  if (missing.virtual_memory) traits.page_bytes = 0;
  if (missing.epilogues) traits.fuses = false;
  if (missing.fp8) traits.has_fp8 = false;
  if (const std::string names = missing.ToString(); !names.empty())
    traits.library += " without " + names;
  if (!missing.host_pointers) return gpu;
  return NewTranslatingDevice(std::move(gpu), std::move(kernel_address));
}

}  // namespace remul::server
