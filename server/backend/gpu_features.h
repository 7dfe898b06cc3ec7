#ifndef REMUL_SERVER_BACKEND_GPU_FEATURES_H_
#define REMUL_SERVER_BACKEND_GPU_FEATURES_H_

#include <optional>
#include <string>
#include <string_view>

namespace remul::server {

// A set of what some GPUs, drivers or libraries lack, and remul can do without.
struct GpuFeatures {
  // Reads names with commas between, in any letter case, or "all".
  static std::optional<GpuFeatures> Parse(std::string_view list);
  // The names, as Parse takes them.
  std::string ToString() const;

  GpuFeatures& operator|=(const GpuFeatures& other);

  // Kernels reach pinned memory at its host address.
  bool host_pointers = false;
  bool memory_pools = false;
  // Device::ReserveAddresses and Device::AllocatePages.
  bool virtual_memory = false;
  // DeviceTraits::fuses and DeviceTraits::has_fp8.
  bool epilogues = false;
  bool fp8 = false;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_GPU_FEATURES_H_
