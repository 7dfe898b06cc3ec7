#ifndef REMUL_SERVER_SCHEDULER_DEVICE_STATS_H_
#define REMUL_SERVER_SCHEDULER_DEVICE_STATS_H_

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "server/core/histogram.h"
#include "server/job/job.h"

namespace remul::server {

// What one device has done since the server started.
struct DeviceStats {
  struct Usage {
    Clock::duration device_time{};
    double flops = 0;
    // Operands that were read from host memory, and results written there.
    double bytes_in = 0;
    double bytes_out = 0;
  };

  // Counts a job that has succeeded.
  void Add(const Job& job, const Result& result);

  absl::flat_hash_map<Tenant, Usage> by_tenant;
  // In microseconds.
  Histogram queued;
  Histogram running;
  Histogram copying;
  Histogram computing;
  // For each job, how many ran as one with it.
  Histogram merged;

  // These are of the moment.
  int64_t jobs = 0;
  int64_t plans_tuned = 0;
  int64_t plans_waiting = 0;

  uint64_t plan_hits = 0;
  uint64_t plan_misses = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SCHEDULER_DEVICE_STATS_H_
