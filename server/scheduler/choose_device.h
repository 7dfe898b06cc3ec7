#ifndef REMUL_SERVER_SCHEDULER_CHOOSE_DEVICE_H_
#define REMUL_SERVER_SCHEDULER_CHOOSE_DEVICE_H_

#include <cstdint>
#include <memory>
#include <span>

#include "absl/container/inlined_vector.h"
#include "server/core/caller.h"
#include "server/store/device_heap.h"
#include "server/store/stored_tensor.h"

namespace remul::server {

// What decides which device runs a call.
struct DeviceNeeds {
  Tenant tenant = Tenant::kDefault;
  // The stored tensors that it reads, each once. All are allocated.
  absl::InlinedVector<std::shared_ptr<StoredTensor>, 2> operands;
  // Of the tensors that it makes.
  int64_t new_bytes = 0;
};

// Of the devices with room, the one that lacks least of the operands, and then
// the least loaded. But operands are copied to a less loaded one, if it has
// free room, once their calls have lately lost several times what the copy
// takes. `loads` are the seconds of work that each device has yet to do.
int ChooseByLoad(std::span<const std::unique_ptr<DeviceHeap>> heaps,
                 std::span<const double> loads, const DeviceNeeds& needs,
                 Time now);

}  // namespace remul::server

#endif  // REMUL_SERVER_SCHEDULER_CHOOSE_DEVICE_H_
