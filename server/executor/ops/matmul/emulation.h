#ifndef REMUL_SERVER_EXECUTOR_OPS_MATMUL_EMULATION_H_
#define REMUL_SERVER_EXECUTOR_OPS_MATMUL_EMULATION_H_

#include "server/executor/emulator.h"
#include "server/executor/tiles/tiling.h"
#include "server/job/ops.h"

namespace remul::server {

// A part of a product, of these sizes, as it would be emulated.
inline EmulatedBlock EmulatedPart(const MatmulInputs& inputs, int64_t batch,
                                  int64_t m, int64_t n, int64_t k) {
  const auto operand = [&](const MatrixBatch& matrices, bool stored) {
    // A deterministic product may not be cut by where its operands are.
    return EmulatedBlock::Operand{
        matrices.stride[kBatch] != 0,
        stored && matrices.stack == nullptr && !inputs.options.deterministic};
  };
  return {batch,
          m,
          n,
          k,
          operand(inputs.a, inputs.a_splits != nullptr),
          operand(inputs.b, inputs.b_splits != nullptr)};
}

inline EmulatedBlock EmulatedPart(const MatmulInputs& inputs,
                                  const Tiling& tiling) {
  return EmulatedPart(inputs, tiling.batch, tiling.rows, tiling.cols,
                      tiling.depth);
}

// What the whole product gains by emulation. 1 if it is not emulated.
inline double SpeedupOf(const MatmulInputs& inputs,
                        const DeviceTraits& traits) {
  if (!inputs.options.emulated) return 1;
  const auto [batch, m, n] = inputs.size();
  return EmulatedPart(inputs, batch, m, n, inputs.k()).Speedup(traits);
}

// The rate of a product's arithmetic, in the precision that it asks for.
inline double FlopsPerSecond(const MatmulInputs& inputs,
                             const DeviceTraits& traits) {
  return traits.FlopsPerSecond(inputs.a.dtype, inputs.options.tf32) *
         SpeedupOf(inputs, traits);
}

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_MATMUL_EMULATION_H_
