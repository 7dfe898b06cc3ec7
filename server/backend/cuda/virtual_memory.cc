#include "server/backend/cuda/virtual_memory.h"

#include <cuda.h>
#include <cudaTypedefs.h>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "server/backend/cuda/handles.h"

namespace remul::server {
namespace {

struct Driver {
  template <typename Function>
  Function Find(const char* name) {
    void* address = nullptr;
#if CUDART_VERSION >= 13000
    const cudaError_t error = cudaGetDriverEntryPointByVersion(
        name, &address, 12000, cudaEnableDefault);
#else
    const cudaError_t error =
        cudaGetDriverEntryPoint(name, &address, cudaEnableDefault);
#endif
    complete &= Check(error, "find a function").ok() && address != nullptr;
    return reinterpret_cast<Function>(address);
  }

  Driver() {
    error_string = Find<decltype(error_string)>("cuGetErrorString");
    attribute = Find<decltype(attribute)>("cuDeviceGetAttribute");
    granularity = Find<decltype(granularity)>("cuMemGetAllocationGranularity");
    reserve = Find<decltype(reserve)>("cuMemAddressReserve");
    unreserve = Find<decltype(unreserve)>("cuMemAddressFree");
    create = Find<decltype(create)>("cuMemCreate");
    release = Find<decltype(release)>("cuMemRelease");
    map = Find<decltype(map)>("cuMemMap");
    unmap = Find<decltype(unmap)>("cuMemUnmap");
    set_access = Find<decltype(set_access)>("cuMemSetAccess");
  }

  bool complete = true;
  PFN_cuGetErrorString_v6000 error_string;
  PFN_cuDeviceGetAttribute_v2000 attribute;
  PFN_cuMemGetAllocationGranularity_v10020 granularity;
  PFN_cuMemAddressReserve_v10020 reserve;
  PFN_cuMemAddressFree_v10020 unreserve;
  PFN_cuMemCreate_v10020 create;
  PFN_cuMemRelease_v10020 release;
  PFN_cuMemMap_v10020 map;
  PFN_cuMemUnmap_v10020 unmap;
  PFN_cuMemSetAccess_v10020 set_access;
};

// Also makes the GPU the calling thread's.
const Driver& DriverOn(int ordinal) {
  EnterGpu(ordinal);
  static const Driver driver;
  return driver;
}

absl::Status CheckDriver(const Driver& driver, CUresult error,
                         const char* what) {
  if (error == CUDA_SUCCESS) return absl::OkStatus();
  const char* text = nullptr;
  driver.error_string(error, &text);
  return {error == CUDA_ERROR_OUT_OF_MEMORY
              ? absl::StatusCode::kResourceExhausted
              : absl::StatusCode::kInternal,
          absl::StrCat("CUDA failed to ", what, ": ",
                       text != nullptr ? text : "unknown error")};
}

CUmemAllocationProp PropertiesOf(int ordinal) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = ordinal;
  return properties;
}

CUdeviceptr AddressOf(std::byte* data) {
  return reinterpret_cast<CUdeviceptr>(data);
}

class GpuPages final : public DevicePages {
 public:
  GpuPages(int ordinal, CUmemGenericAllocationHandle handle, int64_t bytes)
      : ordinal_(ordinal), handle_(handle), bytes_(bytes) {}
  GpuPages(const GpuPages&) = delete;
  GpuPages& operator=(const GpuPages&) = delete;
  ~GpuPages() override { DriverOn(ordinal_).release(handle_); }

  absl::StatusOr<DeviceResource> MapAt(std::byte* address) override {
    const Driver& driver = DriverOn(ordinal_);
    REMUL_RETURN_IF_ERROR(CheckDriver(
        driver, driver.map(AddressOf(address), bytes_, 0, handle_, 0),
        "map memory"));
    DeviceResource mapping(
        address, [ordinal = ordinal_, bytes = bytes_](std::byte* data) {
          DriverOn(ordinal).unmap(AddressOf(data), bytes);
        });
    CUmemAccessDesc access{};
    access.location = PropertiesOf(ordinal_).location;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    REMUL_RETURN_IF_ERROR(CheckDriver(
        driver, driver.set_access(AddressOf(address), bytes_, &access, 1),
        "map memory"));
    return mapping;
  }

 private:
  const int ordinal_;
  const CUmemGenericAllocationHandle handle_;
  const int64_t bytes_;
};

}  // namespace

int64_t GpuPageBytes(int ordinal) {
  const Driver& driver = DriverOn(ordinal);
  const CUmemAllocationProp properties = PropertiesOf(ordinal);
  int supported = 0;
  size_t bytes = 0;
  if (!driver.complete ||
      driver.attribute(&supported,
                       CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                       ordinal) != CUDA_SUCCESS ||
      supported == 0 ||
      driver.granularity(&bytes, &properties,
                         CU_MEM_ALLOC_GRANULARITY_MINIMUM) != CUDA_SUCCESS)
    return 0;
  return static_cast<int64_t>(bytes);
}

absl::StatusOr<DeviceResource> ReserveGpuAddresses(int ordinal, int64_t bytes) {
  const Driver& driver = DriverOn(ordinal);
  CUdeviceptr start = 0;
  // An alignment of 0 is the default, which is that of a page.
  REMUL_RETURN_IF_ERROR(CheckDriver(
      driver, driver.reserve(&start, bytes, 0, 0, 0), "reserve addresses"));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return DeviceResource(reinterpret_cast<std::byte*>(start),
                        [ordinal, bytes](std::byte* data) {
                          DriverOn(ordinal).unreserve(AddressOf(data), bytes);
                        });
}

absl::StatusOr<std::unique_ptr<DevicePages>> AllocateGpuPages(int ordinal,
                                                              int64_t bytes) {
  const Driver& driver = DriverOn(ordinal);
  const CUmemAllocationProp properties = PropertiesOf(ordinal);
  CUmemGenericAllocationHandle handle = 0;
  REMUL_RETURN_IF_ERROR(
      CheckDriver(driver, driver.create(&handle, bytes, &properties, 0),
                  "allocate memory"));
  return std::make_unique<GpuPages>(ordinal, handle, bytes);
}

}  // namespace remul::server
