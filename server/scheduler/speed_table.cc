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

SpeedTable::Factors SpeedTable::Find(uint64_t signature, Time now) const {
  const auto found = entries_.find(signature);
  if (found == entries_.end() || now >= found->second.expiry)
    return kUnmeasured;
  const Entry& entry = found->second;
  return {entry.seconds / entry.estimate.apart,
          entry.seconds / entry.estimate.merged};
}

void SpeedTable::Add(uint64_t signature, RunEstimate estimate, double seconds,
                     Time now) {
  if (estimate.merged <= 0) return;
  if (entries_.size() >= kMostEntries) entries_.clear();
  Entry& entry = entries_[signature];
  const bool fresh = now < entry.expiry;
  const double before =
      fresh ? entry.seconds / entry.estimate.merged : kUnmeasured.per_run;
  const double kept = fresh ? kDecay : 0;
  entry = {
      kept * entry.seconds +
          std::min(seconds, kLargestRise *
                                std::max(before, kUnmeasured.per_run) *
                                estimate.merged),
      {kept * entry.estimate.apart + estimate.apart,
       kept * entry.estimate.merged + estimate.merged},
      now + FromSeconds(std::max(kLeastLifeSeconds, kLifeInRuns * seconds))};
}

}  // namespace remul::server
