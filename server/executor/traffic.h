#ifndef REMUL_SERVER_EXECUTOR_TRAFFIC_H_
#define REMUL_SERVER_EXECUTOR_TRAFFIC_H_

#include "server/backend/device.h"
#include "server/core/matrix_batch.h"

namespace remul::server {

// What it takes to read or write an operand.

// Its bytes, with what a broadcast batch repeats counted once.
double DistinctBytes(const MatrixBatch& matrices);
// The same for a bias or a scale, which repeats along rows or columns too.
double VectorBytes(const MatrixBatch& vector);

// How many bytes move for each of its own. That is above 1 where its elements
// lie in short runs, since memory moves whole lines.
double Spread(const MatrixBatch& matrices);

// The time for one pass over it, where it lies.
double PassSeconds(const MatrixBatch& matrices, const DeviceTraits& traits);

// The time for each element of a Combination, besides its memory traffic.
double CombineSeconds(Activation activation, const DeviceTraits& traits);

// Whether a copy is long enough to make up for a copy engine's slow start.
bool WorthACopyEngine(double bytes, const DeviceTraits& traits);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_TRAFFIC_H_
