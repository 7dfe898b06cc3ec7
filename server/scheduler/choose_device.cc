#include "server/scheduler/choose_device.h"

#include <algorithm>
#include <compare>

#include "absl/algorithm/container.h"

namespace remul::server {
namespace {

// A replica is made once waiting has cost this many times its copy.
constexpr double kCopiesLost = 8;
// What the smallest copy takes, with its allocation and its own job.
constexpr double kLeastCopySeconds = 1e-4;

// The better of two is the lesser.
struct Candidate {
  auto operator<=>(const Candidate&) const = default;

  bool full = false;
  int64_t missing_bytes = 0;
  bool evicts = false;
  double load = 0;
  int device = 0;
};

Candidate Assess(const DeviceHeap& heap, double load,
                 const DeviceNeeds& needs) {
  Candidate candidate{.load = load, .device = heap.index()};
  int64_t replica_bytes = 0;
  for (const auto& operand : needs.operands) {
    if (operand->home() == heap.index()) continue;
    (operand->IsOn(heap.index()) ? replica_bytes : candidate.missing_bytes) +=
        operand->padded().bytes();
  }
  const int64_t bytes = candidate.missing_bytes + needs.new_bytes;
  candidate.evicts = bytes > 0 && bytes > (candidate.missing_bytes > 0
                                               ? heap.ReplicaRoom(needs.tenant)
                                               : heap.TensorRoom(needs.tenant));
  candidate.full =
      candidate.evicts &&
      bytes > heap.TensorRoomByEvicting(needs.tenant) - replica_bytes;
  return candidate;
}

StoredTensor& LargestMissing(const DeviceNeeds& needs, int device) {
  const auto missing_bytes = [&](const auto& operand) {
    return operand->IsOn(device) ? 0 : operand->padded().bytes();
  };
  return **absl::c_max_element(needs.operands,
                               [&](const auto& x, const auto& y) {
                                 return missing_bytes(x) < missing_bytes(y);
                               });
}

}  // namespace

int ChooseByLoad(std::span<const std::unique_ptr<DeviceHeap>> heaps,
                 std::span<const double> loads, const DeviceNeeds& needs,
                 Time now) {
  absl::InlinedVector<Candidate, 8> candidates;
  for (const auto& heap : heaps)
    candidates.push_back(Assess(*heap, loads[heap->index()], needs));
  const Candidate& best = *absl::c_min_element(candidates);
  const Candidate* idlest = &best;
  for (const Candidate& candidate : candidates) {
    if (!candidate.evicts && candidate.load < idlest->load) idlest = &candidate;
  }
  if (idlest->missing_bytes <= best.missing_bytes) return best.device;

  const double copy =
      kLeastCopySeconds +
      static_cast<double>(idlest->missing_bytes) /
          heaps[idlest->device]->device().traits().link_bytes_per_second;
  return LargestMissing(needs, idlest->device)
                 .NoteDelay(best.load - idlest->load, kCopiesLost * copy, now)
             ? idlest->device
             : best.device;
}

}  // namespace remul::server
