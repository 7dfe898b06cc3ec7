#ifndef REMUL_SERVER_SCHEDULER_SPEED_TABLE_H_
#define REMUL_SERVER_SCHEDULER_SPEED_TABLE_H_

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "server/core/caller.h"

namespace remul::server {

// How long one tenant's recent runs really held up their queues, against their
// estimates, and how well their jobs merged. It goes by signature.
class SpeedTable {
 public:
  struct Speed {
    // Measured seconds for each estimated one. Without a measurement it is low,
    // so that a guess refuses only what is far too long.
    double factor = 0.25;
    // How many more runs each waiting job causes: 1 if none merges, and 0 if
    // each run has taken all that waited.
    double runs_per_job = 0;
  };
  struct Sample {
    double estimate = 0;
    double seconds = 0;
    double jobs = 0;
    // 1 if the run left jobs waiting.
    double further_runs = 0;
  };

  Speed Find(uint64_t signature, Time now) const;
  void Add(uint64_t signature, Sample sample, Time now);

 private:
  struct Entry {
    // Older runs count for less.
    Sample sum;
    Time expiry;
  };

  absl::flat_hash_map<uint64_t, Entry> entries_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SCHEDULER_SPEED_TABLE_H_
