#ifndef REMUL_SERVER_STORE_DEVICE_BUFFER_H_
#define REMUL_SERVER_STORE_DEVICE_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "server/backend/device.h"
#include "server/store/budget.h"
#include "server/store/page_mapper.h"

namespace remul::server {

// Device memory that has been counted: one allocation, or the start of an
// address range. The latter may extend a shorter buffer, and then it owns and
// counts only the pages that it adds. So dropping the longer one frees those.
struct DeviceBuffer {
  DeviceBuffer() = default;
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer();

  std::byte* data() const { return range ? range->data() : memory.get(); }

  int64_t size = 0;
  Budget::Reservation counted;
  Budget::Reservation counted_as_tensor;
  Budget::Reservation numbered;
  DeviceResource memory;
  std::shared_ptr<AddressRange> range;
  std::shared_ptr<DeviceBuffer> shorter;
  std::unique_ptr<MappedPages> added;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_DEVICE_BUFFER_H_
