#ifndef REMUL_SERVER_EXECUTOR_OPS_PROGRAM_CAPTURE_CACHE_H_
#define REMUL_SERVER_EXECUTOR_OPS_PROGRAM_CAPTURE_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "server/executor/ops/program/launcher.h"

namespace remul::server {

// One device's captured launches, for the runs of instructions that it has
// queued most recently. A capture is found only by every address that it
// touches, so it keeps no memory alive and cannot go stale.
class CaptureCache {
 public:
  explicit CaptureCache(int64_t most_launches = 16384)
      : most_launches_(most_launches) {}

  // Queues whole instructions: one by one the first few times, and from then on
  // as one launch.
  absl::Status Launch(const Launcher& launcher, Stream stream,
                      Range instructions);

 private:
  using Key = std::vector<int64_t>;
  struct Entry {
    Key key;
    std::shared_ptr<const Program> program;
    int64_t launches;
    int uses = 0;
    std::unique_ptr<CapturedLaunches> captured;
    // PlanCache::improvements() when it was captured.
    uint64_t improvements = 0;
  };

  Entry& Find(const Launcher& launcher, Stream stream, Range instructions);

  const int64_t most_launches_;
  // The most recently used first.
  std::list<Entry> entries_;
  absl::flat_hash_map<Key, std::list<Entry>::iterator> by_key_;
  int64_t launches_ = 0;
  // Kept for its memory.
  Key key_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_PROGRAM_CAPTURE_CACHE_H_
