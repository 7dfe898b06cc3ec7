#ifndef REMUL_SERVER_SERVICE_DEVICE_CHOICE_H_
#define REMUL_SERVER_SERVICE_DEVICE_CHOICE_H_

#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "server/scheduler/scheduler.h"
#include "server/service/checked_op.h"

namespace remul::server {

struct DeviceChoice {
  int device;
  // An equal request would get the same. Else the choice went by load.
  bool repeatable;
};

absl::StatusOr<DeviceChoice> ChooseDevice(std::span<const CheckedOp> ops,
                                          std::optional<int> requested,
                                          const Store& store,
                                          const Scheduler& scheduler);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_DEVICE_CHOICE_H_
