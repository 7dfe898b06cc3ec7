#ifndef REMUL_SERVER_EXECUTOR_COST_H_
#define REMUL_SERVER_EXECUTOR_COST_H_

#include "server/backend/device.h"
#include "server/job/job.h"

namespace remul::server {

// A block's bytes, with what a broadcast batch repeats counted once.
double DistinctBytes(const Block& block);

// Bytes of a product's operands that are not on its device.
double LinkBytes(const Product& product);

// Whether a copy is long enough to make up for a copy engine's slow start.
bool WorthACopyEngine(double bytes, const DeviceTraits& traits);

// Roughly how long a job keeps a device busy.
double EstimateSeconds(const Job& job, const DeviceTraits& traits);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_COST_H_
