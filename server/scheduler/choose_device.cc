#include <algorithm>
#include <tuple>

#include "absl/strings/str_format.h"
#include "server/scheduler/scheduler.h"

namespace remul::server {

absl::StatusOr<int> Scheduler::ChooseDevice(
    std::optional<int> requested, std::span<const StoredTensor* const> operands,
    int64_t new_bytes) const {
  const int count = static_cast<int>(workers_.size());
  if (requested) {
    if (*requested >= 0 && *requested < count) return *requested;
    return absl::InvalidArgumentError(
        absl::StrFormat("device is %d but the server's devices are 0 to %d",
                        *requested, count - 1));
  }
  if (count == 1) return 0;
  const auto cost = [&](int device) {
    int64_t missing = 0;
    for (const StoredTensor* operand : operands) {
      if (operand->BufferOn(device) == nullptr)
        missing += operand->padded().bytes();
    }
    return std::tuple(store_.heaps[device]->TensorRoom() - missing < new_bytes,
                      missing, workers_[device]->load(), device);
  };
  auto best = cost(0);
  for (int device = 1; device < count; ++device)
    best = std::min(best, cost(device));
  return std::get<3>(best);
}

}  // namespace remul::server
