#ifndef REMUL_SERVER_EXECUTOR_COST_H_
#define REMUL_SERVER_EXECUTOR_COST_H_

#include <span>

#include "server/backend/device.h"
#include "server/job/job.h"

namespace remul::server {

// A block's bytes, with what a broadcast batch repeats counted once.
double DistinctBytes(const MatrixBatch& matrices);

// Bytes of a product's operands that are not on its device.
double LinkBytes(const Product& product);

// Whether a copy is long enough to make up for a copy engine's slow start.
bool WorthACopyEngine(double bytes, const DeviceTraits& traits);

// Roughly how long products keep a device busy.
double EstimateSeconds(std::span<const Product> products,
                       const DeviceTraits& traits);
// The same for the arithmetic of one that has not been lowered yet.
double EstimateSeconds(const GemmDesc& gemm, const DeviceTraits& traits);

// Whether work of this length is small enough for the express track.
inline bool IsSmall(double seconds, const DeviceTraits& traits) {
  return seconds <= traits.step_seconds / 8;
}

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_COST_H_
