#ifndef REMUL_SERVER_EXECUTOR_OPS_MATMUL_ACCESS_H_
#define REMUL_SERVER_EXECUTOR_OPS_MATMUL_ACCESS_H_

#include "server/backend/device.h"
#include "server/executor/ops/matmul/problem.h"

namespace remul::server {

// Decides which of a product's operands need windows, and in what type and
// order. The windows have no sizes yet. With `all_windowed`, none is used in
// place.
Accesses ChooseAccesses(const MatmulProblem& problem,
                        const DeviceTraits& traits, bool all_windowed);

// Whether all must be in windows. On the host, only equal addresses and strides
// are sure to give equal bits.
inline bool NeedsWindows(const MatmulInputs& inputs,
                         const DeviceTraits& traits) {
  return inputs.options.deterministic && traits.is_host;
}

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_MATMUL_ACCESS_H_
