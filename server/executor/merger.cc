#include "server/executor/merger.h"

#include <limits>

#include "server/executor/ops/dispatch.h"

namespace remul::server {
namespace {

// The shares of a step that a merged express run may spend on copying, and on
// all that its jobs add.
constexpr double kExpressCopyShare = 1.0 / 16;
constexpr double kExpressShare = 1.0 / 8;

double HostBytes(const Job& job) {
  return job.cost->bytes_in + job.cost->bytes_out;
}

}  // namespace

Merger::Merger(const Job& first, Track track, const DeviceTraits& traits)
    : first_(first), track_(track), traits_(traits) {
  const auto& ops = first.work->ops;
  open_ = ops.size() == 1 && CanMergeOps(ops[0], ops[0], track, traits);
  const bool express = track == Track::kExpress;
  bytes_left_ = (express ? kExpressCopyShare : 1) * traits.step_seconds *
                    traits.link_bytes_per_second -
                HostBytes(first);
  seconds_left_ = express ? kExpressShare * traits.step_seconds
                          : std::numeric_limits<double>::infinity();
}

bool Merger::TryAdd(const Job& job) {
  if (!open_ || job.caller.tenant != first_.caller.tenant ||
      job.work->ops.size() != 1 ||
      !CanMergeOps(first_.work->ops[0], job.work->ops[0], track_, traits_))
    return false;
  bytes_left_ -= HostBytes(job);
  seconds_left_ -= job.cost->marginal_seconds;
  if (bytes_left_ < 0 || seconds_left_ < 0) return open_ = false;
  open_ = ++jobs_ < StridedCopy::kMaxParts;
  return true;
}

Op Merged(std::span<const std::unique_ptr<Job>> jobs) {
  absl::InlinedVector<const Op*, StridedCopy::kMaxParts> parts;
  for (const auto& job : jobs) parts.push_back(job->work->ops.data());
  return MergeOps(parts);
}

}  // namespace remul::server
