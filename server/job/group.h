#ifndef REMUL_SERVER_JOB_GROUP_H_
#define REMUL_SERVER_JOB_GROUP_H_

#include <cstdint>
#include <optional>

#include "server/backend/device.h"
#include "server/job/ops.h"

namespace remul::server {

// What a product needs in order to be in a MatmulGroup, and takes there.

// As ProductGroup::Product::a_leading. None if neither axis is contiguous.
std::optional<int32_t> LeadingOf(const MatrixBatch& matrix);

// The scratch that its inputs from the host take. A multiple of 256.
int64_t StagedBytes(const MatrixBatch& matrix);
inline int64_t StagedBytes(const Matmul& product) {
  return StagedBytes(product.inputs.a) + StagedBytes(product.inputs.b);
}

// Its share of a launch that has enough work for the whole device.
double SecondsInGroup(const Matmul& product, const DeviceTraits& traits);
// The least that any launch with it takes, as one worker goes through all of k.
double LeastGroupSeconds(const Matmul& product);

// Whether it can be in a group, and is small enough to gain by that.
bool SuitsGroup(const Matmul& product, const DeviceTraits& traits,
                int64_t scratch_bytes);

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_GROUP_H_
