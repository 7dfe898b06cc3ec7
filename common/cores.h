#ifndef REMUL_COMMON_CORES_H_
#define REMUL_COMMON_CORES_H_

namespace remul {

// How many cores this process can keep busy: those that it may run on, or its
// cgroup's quota as that was at the first call.
int UsableCores();

// Whether a thread may poll instead of sleeping without starving the work that
// it waits for.
inline bool HasCoresToSpare() { return UsableCores() >= 6; }

}  // namespace remul

#endif  // REMUL_COMMON_CORES_H_
