#ifndef REMUL_COMMON_CGROUP_H_
#define REMUL_COMMON_CGROUP_H_

#include <cstdint>
#include <limits>
#include <string>

namespace remul {

// What a container or a systemd unit may use. Without a limit, each is far more
// than any host has.
struct CgroupLimits {
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
  // Its quota of processor time, rounded up to whole cores.
  int64_t cores = std::numeric_limits<int64_t>::max();
};

// The lowest limits of this process's cgroups, v1 and v2, and of their
// ancestors. A file that cannot be read sets none. `root` goes before each
// path.
CgroupLimits ReadCgroupLimits(const std::string& root = "");

}  // namespace remul

#endif  // REMUL_COMMON_CGROUP_H_
