#include "server/service/device_choice.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "common/status_macros.h"

namespace remul::server {

absl::StatusOr<DeviceChoice> ChooseDevice(std::span<const CheckedOp> ops,
                                          std::optional<int> requested,
                                          const Store& store,
                                          const Scheduler& scheduler) {
  absl::InlinedVector<const StoredTensor*, 4> operands;
  int64_t new_bytes = 0;
  for (const CheckedOp& op : ops) {
    for (const CheckedOp::Input& input : op.inputs) {
      if (input.view.source.tensor != nullptr)
        operands.push_back(input.view.source.tensor.get());
    }
    for (const auto& output : op.outputs) {
      if (output && output->tensor != nullptr && !output->fused)
        new_bytes =
            std::min(new_bytes + output->layout.bytes(), int64_t{1} << 60);
    }
  }
  std::sort(operands.begin(), operands.end());
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  REMUL_ASSIGN_OR_RETURN(
      const int device, scheduler.ChooseDevice(requested, operands, new_bytes));
  return DeviceChoice{
      device, store.heaps.size() == 1 || requested ||
                  absl::c_any_of(operands, [](const StoredTensor* tensor) {
                    return tensor->Devices().size() == 1;
                  })};
}

}  // namespace remul::server
