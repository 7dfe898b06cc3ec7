#ifndef REMUL_SERVER_EXECUTOR_OPS_MATMUL_PROBLEM_H_
#define REMUL_SERVER_EXECUTOR_OPS_MATMUL_PROBLEM_H_

#include "server/backend/device.h"
#include "server/executor/tiles/tile_cursor.h"
#include "server/job/ops.h"

namespace remul::server {

inline bool AreTiny(const MatmulInputs& inputs) {
  return AreTiny(inputs.a.dtype, inputs.a.size[kRows], inputs.b.size[kCols],
                 inputs.k());
}

// A matrix product, of a Matmul or within another op.
struct MatmulProblem {
  static MatmulProblem Of(const Matmul& op) {
    return {op.inputs, &op.d, op.loops};
  }

  TileSpace space() const { return {inputs.size(), inputs.k(), loops}; }

  const MatmulInputs& inputs;
  // Null if each tile of the result stays in a window, for the op to use.
  const MatrixBatch* d;
  const Loops& loops;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_MATMUL_PROBLEM_H_
