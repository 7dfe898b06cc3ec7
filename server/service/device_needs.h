#ifndef REMUL_SERVER_SERVICE_DEVICE_NEEDS_H_
#define REMUL_SERVER_SERVICE_DEVICE_NEEDS_H_

#include <span>

#include "server/scheduler/choose_device.h"
#include "server/service/checked_op.h"

namespace remul::server {

// `ops` have been checked and fused, and not yet lowered.
DeviceNeeds NeedsOf(std::span<const CheckedOp> ops, Tenant tenant);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_DEVICE_NEEDS_H_
