#ifndef REMUL_SERVER_JOB_FOLD_H_
#define REMUL_SERVER_JOB_FOLD_H_

#include <optional>

#include "common/layout.h"
#include "server/job/ops.h"
#include "server/store/padded_layout.h"

namespace remul::server {

// An operand whose memory is known. It has any number of axes.
struct PlacedOperand {
  // The start of its buffer.
  std::byte* base;
  DType dtype;
  Space space;
  const Dims* shape;
  Placement placement;
};

// By role. None is empty.
using PlacedOperands = std::array<std::optional<PlacedOperand>, kRoles>;

struct FoldedOperands {
  // By role.
  std::array<std::optional<MatrixBatch>, kRoles> matrices;
  Loops loops;
};

// Fits operands into three axes each, and loops. `shape` is that of the result,
// or of the scores of a TopK. With `joins` it joins the axes that are
// contiguous in all operands, and turns a batch against one b into more rows.
// The shortest batch axes are left to the loops.
FoldedOperands Fold(const PlacedOperands& operands, const Dims& shape,
                    bool joins = true);

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_FOLD_H_
