#ifndef REMUL_SERVER_EXECUTOR_ACCESS_H_
#define REMUL_SERVER_EXECUTOR_ACCESS_H_

#include <cstdint>

#include "server/backend/device.h"
#include "server/job/job.h"

namespace remul::server {

// How the device reaches one operand: in place, or through a window in scratch
// memory that holds a block of it, aligned and padded.
struct Access {
  bool windowed = false;
  // Of the operand, or of its window.
  DType dtype = DType::kF32;
  GemmShape::Matrix matrix{};
  // A window that serves several blocks has two copies, which take turns.
  int copies = 0;
  int64_t copy_bytes = 0;
  // Of the first copy, within the product's scratch.
  int64_t offset = 0;
};

struct Accesses {
  // Gemm is given m, n and k rounded up to these, and cuts fall on their
  // multiples.
  int64_t row_multiple = 1;
  int64_t col_multiple = 1;
  int64_t depth_multiple = 1;

  Access a;
  Access b;
  Access d;
  // Windowed if Gemm cannot finish d by itself. It then leaves plain sums here,
  // and a second pass applies all the rest before it rounds.
  Access sums;
  // These windows serve one tile at a time.
  Access bias;
  Access row_scale;
  Access col_scale;
  Access values;
  Access indices;
  Access shortlists;
};

// Decides which of a product's operands need windows, and in what type and
// order. The windows have no sizes yet. With `all_windowed`, none is used in
// place.
Accesses ChooseAccesses(const Product& product, const DeviceTraits& traits,
                        bool all_windowed);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_ACCESS_H_
