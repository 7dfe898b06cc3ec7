#ifndef REMUL_SERVER_SERVICE_TRANSFER_PRODUCT_CUT_H_
#define REMUL_SERVER_SERVICE_TRANSFER_PRODUCT_CUT_H_

#include <span>

#include "server/service/transfer/tiled_op.h"

namespace remul::server {

// A product whose axes are its batch axes, then m, n and k.
struct ProductToCut {
  Dims size;
  // a and b, unless they are not read.
  std::span<const TiledOperand> factors;
  // What is applied to the sums: c, bias and scales.
  std::span<const TiledOperand> terms;
  const TiledOperand& d;
  // Of one sum, if k may be cut. Else 0.
  int64_t sum_bytes;
  // The arithmetic of all of it.
  double seconds;
};

struct CutLimits {
  // What a stage should move, and the most that it may.
  int64_t stage_bytes;
  int64_t most_stage_bytes;
  // The most that may be kept on the device.
  int64_t kept_bytes;
  double memory_bytes_per_second;
};

// The cut that should end soonest. Its tiles follow one another along k only if
// it cuts k.
Cut ChooseCut(const ProductToCut& product, const CutLimits& limits);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_TRANSFER_PRODUCT_CUT_H_
