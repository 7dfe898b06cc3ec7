#include "common/cores.h"

#include <sched.h>

#include <algorithm>
#include <atomic>

#include "common/cgroup.h"

namespace remul {

int UsableCores() {
  // Without a lock, which a forked child could inherit held.
  static constinit std::atomic<int64_t> quota = 0;
  if (quota == 0) quota = ReadCgroupLimits().cores;
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return 1;
  return static_cast<int>(std::min<int64_t>(CPU_COUNT(&cores), quota));
}

}  // namespace remul
