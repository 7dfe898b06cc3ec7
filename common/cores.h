#ifndef REMUL_COMMON_CORES_H_
#define REMUL_COMMON_CORES_H_

#include <sched.h>

namespace remul {

// How many cores this process may run on.
inline int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores)
                                                          : 1;
}

// Whether a thread may poll instead of sleeping without starving the work that
// it waits for.
inline bool HasCoresToSpare() { return UsableCores() >= 6; }

}  // namespace remul

#endif  // REMUL_COMMON_CORES_H_
