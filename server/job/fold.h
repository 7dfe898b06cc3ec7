#ifndef REMUL_SERVER_JOB_FOLD_H_
#define REMUL_SERVER_JOB_FOLD_H_

#include <optional>

#include "common/layout.h"
#include "server/job/job.h"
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

// By role. There is always a d, which is not empty.
using PlacedOperands = std::array<std::optional<PlacedOperand>, kRoles>;

// Fits operands with the same batch axes into the blocks and loops of
// `product`: joins the axes that are contiguous in all of them, turns a batch
// against one b into more rows, and leaves the shortest batch axes to loops. A
// deterministic product is cut by its shape alone, so nothing of it is joined.
void Fold(const PlacedOperands& operands, Product& product);

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_FOLD_H_
