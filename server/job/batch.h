#ifndef REMUL_SERVER_JOB_BATCH_H_
#define REMUL_SERVER_JOB_BATCH_H_

#include <span>

#include "server/backend/device.h"
#include "server/job/job.h"

namespace remul::server {

// Joins those of the work's products that are alike and independent, so that a
// list of small matrices costs a few launches and not a few for each, and
// groups those that are unequal. An op depends only on those of lower `levels`.
// Any run can count on `scratch_bytes`.
void BatchProducts(Work& work, std::span<const int> levels,
                   const DeviceTraits& traits, int64_t scratch_bytes);

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_BATCH_H_
