#ifndef REMUL_SERVER_EXECUTOR_MERGER_H_
#define REMUL_SERVER_EXECUTOR_MERGER_H_

#include <memory>
#include <span>

#include "server/backend/device.h"
#include "server/executor/stages.h"
#include "server/job/job.h"

namespace remul::server {

// Decides which waiting jobs can run as one with a first job: those of its
// tenant whose single op merges with its own, for as long as the run is short.
class Merger {
 public:
  // `first` outlives the merger. All jobs have their estimates.
  Merger(const Job& first, Track track, const DeviceTraits& traits);

  // False if no further job can join.
  bool open() const { return open_; }
  // Counts `job` in, if it can join.
  bool TryAdd(const Job& job);

 private:
  const Job& first_;
  const Track track_;
  const DeviceTraits& traits_;
  bool open_ = false;
  int jobs_ = 1;
  double bytes_left_ = 0;
  double seconds_left_ = 0;
};

// The one op of jobs that a Merger has joined.
Op Merged(std::span<const std::unique_ptr<Job>> jobs);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_MERGER_H_
