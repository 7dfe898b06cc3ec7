#ifndef REMUL_SERVER_EXECUTOR_MERGER_H_
#define REMUL_SERVER_EXECUTOR_MERGER_H_

#include <memory>
#include <span>

#include "server/backend/device.h"
#include "server/executor/stages.h"
#include "server/job/job.h"

namespace remul::server {

// Decides which waiting jobs can run as one product with a first job: those of
// its tenant that multiply a few rows by the same stored b, or failing that,
// small ones of the same shapes.
class Merger {
 public:
  // `first` outlives the merger.
  Merger(const Job& first, Track track, const DeviceTraits& traits);

  // False if no further job can join.
  bool open() const { return open_; }
  // Counts `job` in, if it can join.
  bool TryAdd(const Job& job);

 private:
  const Job& first_;
  bool open_ = false;
  int jobs_ = 1;
  double bytes_left_ = 0;
};

// The one product of jobs that a Merger has joined.
Product Merged(std::span<const std::unique_ptr<Job>> jobs);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_MERGER_H_
