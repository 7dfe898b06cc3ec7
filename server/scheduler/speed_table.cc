#include "server/scheduler/speed_table.h"

#include <algorithm>

namespace remul::server {
namespace {

constexpr size_t kMostEntries = 4096;
// What is left of a run's weight after each later one.
constexpr double kDecay = 0.7;
// One slow run may be a stall that does not recur.
constexpr double kLargestRise = 8;
// Work that is refused is not measured, so a figure must not last for ever.
constexpr double kLeastLifeSeconds = 2;
constexpr double kLifeInRuns = 4;

}  // namespace

SpeedTable::Speed SpeedTable::Find(uint64_t signature, Time now) const {
  const auto found = entries_.find(signature);
  if (found == entries_.end() || now >= found->second.expiry) return {};
  const Sample& sum = found->second.sum;
  return {sum.seconds / sum.estimate, sum.further_runs / sum.jobs};
}

void SpeedTable::Add(uint64_t signature, Sample sample, Time now) {
  if (sample.estimate <= 0) return;
  if (entries_.size() >= kMostEntries) entries_.clear();
  auto& [sum, expiry] = entries_[signature];
  const double kept = now < expiry ? kDecay : 0;
  const double before =
      std::max(Speed().factor, kept > 0 ? sum.seconds / sum.estimate : 0);
  sum = {kept * sum.estimate + sample.estimate,
         kept * sum.seconds +
             std::min(sample.seconds, kLargestRise * before * sample.estimate),
         kept * sum.jobs + sample.jobs,
         kept * sum.further_runs + sample.further_runs};
  expiry = now + FromSeconds(
                     std::max(kLeastLifeSeconds, kLifeInRuns * sample.seconds));
}

}  // namespace remul::server
