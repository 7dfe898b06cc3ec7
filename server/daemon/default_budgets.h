#ifndef REMUL_SERVER_DAEMON_DEFAULT_BUDGETS_H_
#define REMUL_SERVER_DAEMON_DEFAULT_BUDGETS_H_

// The kernel kills a process that passes its cgroup's limit of memory. So under
// one, the default budgets leave a quarter of it for what none of them counts.

#include "server/core/limits.h"
#include "server/daemon/devices.h"

namespace remul::server {

// The default of --queue-memory.
int64_t DefaultQueueBytes();

// Under such a limit, sets the budgets that are 0, and warns if all of them
// together can pass it.
void FitBudgetsToCgroup(const Devices& devices, Limits& limits);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_DEFAULT_BUDGETS_H_
