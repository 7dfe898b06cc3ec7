#ifndef REMUL_SERVER_JOB_FOLD_H_
#define REMUL_SERVER_JOB_FOLD_H_

#include <optional>

#include "common/layout.h"
#include "server/job/job.h"
#include "server/store/geometry.h"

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

// Fits operands with the same batch axes into one Product: joins the axes that
// are contiguous in all of them, turns a batch against one b into more rows,
// and leaves the shortest batch axes to loops. `d` is not empty. `a` and `b`
// are null if alpha is 0, and `c` if beta is.
Product Fold(double alpha, const PlacedOperand* a, const PlacedOperand* b,
             double beta, const PlacedOperand* c, const PlacedOperand& d);

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_FOLD_H_
