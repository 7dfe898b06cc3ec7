#ifndef REMUL_SERVER_SCHEDULER_SPEED_TABLE_H_
#define REMUL_SERVER_SCHEDULER_SPEED_TABLE_H_

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "server/core/caller.h"

namespace remul::server {

// The estimated seconds of the jobs of one run.
struct RunEstimate {
  // The sum of what each would take by itself.
  double apart = 0;
  double merged = 0;
};

// How long one tenant's recent runs really held up their queues, against their
// estimates, by signature.
class SpeedTable {
 public:
  // Measured seconds for each estimated one.
  struct Factors {
    // Of a job by itself. It is small where many jobs merge.
    double per_job;
    // Of a whole run.
    double per_run;
  };
  // Low, so that a guess refuses only what is far too long.
  static constexpr Factors kUnmeasured = {0.25, 0.25};

  Factors Find(uint64_t signature, Time now) const;
  void Add(uint64_t signature, RunEstimate estimate, double seconds, Time now);

 private:
  // Sums in which older runs count for less.
  struct Entry {
    double seconds = 0;
    RunEstimate estimate;
    Time expiry;
  };

  absl::flat_hash_map<uint64_t, Entry> entries_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SCHEDULER_SPEED_TABLE_H_
