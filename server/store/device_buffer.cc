#include "server/store/device_buffer.h"

#include <utility>

namespace remul::server {

DeviceBuffer::~DeviceBuffer() {
  if (shorter == nullptr) return;
  if (added != nullptr) {
    added.reset();
    range->end = shorter->size;
  }
  range.reset();
  // Millions of appends make a chain that is too long for recursion, so the
  // outermost destructor drops the others one by one.
  thread_local std::shared_ptr<DeviceBuffer>* next = nullptr;
  if (next != nullptr) {
    *next = std::move(shorter);
    return;
  }
  next = &shorter;
  while (shorter != nullptr) std::exchange(shorter, nullptr).reset();
  next = nullptr;
}

}  // namespace remul::server
