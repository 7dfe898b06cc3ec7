#include "server/executor/ops/dispatch.h"

#include "absl/container/inlined_vector.h"
#include "absl/hash/hash.h"
#include "server/executor/ops/copy.h"
#include "server/executor/ops/matmul/matmul.h"
#include "server/executor/ops/matmul_group.h"
#include "server/executor/ops/program/run_program.h"
#include "server/executor/ops/search.h"
#include "server/executor/ops/top_k.h"

namespace remul::server {

Cost EstimateCost(std::span<const Op> ops, const DeviceTraits& traits) {
  Cost total;
  for (const Op& op : ops) {
    const Cost cost =
        std::visit([&](const auto& kind) { return CostOf(kind, traits); }, op);
    total.seconds += cost.seconds;
    total.worst_seconds += cost.worst_seconds;
    total.marginal_seconds += cost.marginal_seconds;
    total.flops += cost.flops;
    total.bytes_in += cost.bytes_in;
    total.bytes_out += cost.bytes_out;
    total.bulk_only |= cost.bulk_only;
    total.signature = absl::HashOf(total.signature, op.index(), cost.signature);
  }
  return total;
}

bool CanMergeOps(const Op& first, const Op& other, Track track,
                 const DeviceTraits& traits) {
  return first.index() == other.index() &&
         std::visit(
             [&]<typename Kind>(const Kind& kind) {
               return CanMerge(kind, std::get<Kind>(other), track, traits);
             },
             first);
}

Op MergeOps(std::span<const Op* const> parts) {
  return std::visit(
      [&]<typename Kind>(const Kind& /*first*/) -> Op {
        absl::InlinedVector<const Kind*, StridedCopy::kMaxParts> kinds;
        for (const Op* part : parts) kinds.push_back(&std::get<Kind>(*part));
        return Merge(std::span<const Kind* const>(kinds));
      },
      *parts.front());
}

absl::StatusOr<std::unique_ptr<Steps>> CutOp(const Op& op,
                                             const DeviceTraits& traits,
                                             int64_t scratch_limit) {
  return std::visit(
      [&](const auto& kind) {
        return CutIntoSteps(kind, traits, scratch_limit);
      },
      op);
}

}  // namespace remul::server
