#include "server/service/device_needs.h"

#include <algorithm>

namespace remul::server {

DeviceNeeds NeedsOf(std::span<const CheckedOp> ops, Tenant tenant) {
  DeviceNeeds needs{.tenant = tenant};
  auto& operands = needs.operands;
  for (const CheckedOp& op : ops) {
    for (const CheckedOp::Input& input : op.inputs) {
      // The others are results of earlier ops, which may never exist whole.
      const auto& tensor = input.view.source.tensor;
      if (tensor != nullptr && tensor->allocated()) operands.push_back(tensor);
    }
    for (const auto& output : op.outputs) {
      if (output && output->tensor != nullptr && !output->fused)
        needs.new_bytes = std::min(needs.new_bytes + output->layout.bytes(),
                                   int64_t{1} << 60);
    }
  }
  std::sort(operands.begin(), operands.end());
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  return needs;
}

}  // namespace remul::server
