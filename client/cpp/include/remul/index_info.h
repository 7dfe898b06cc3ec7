#ifndef REMUL_INDEX_INFO_H_
#define REMUL_INDEX_INFO_H_

#include <cstdint>

#include "remul/dtype.h"

namespace remul {

// Values are those of remul.v1.Metric.
enum class Metric : uint8_t {
  kDot = 1,
  kCosine = 2,
  // The squared distance, of which less is better.
  kL2 = 3,
};

struct IndexInfo {
  // Elements in a vector.
  int dim = 0;
  Metric metric = Metric::kDot;
  DType dtype = DType::kF32;
  // How many ids it has.
  int64_t rows = 0;
  // The device memory that it keeps, spare room included.
  int64_t bytes = 0;
  uint64_t generation = 0;
};

}  // namespace remul

#endif  // REMUL_INDEX_INFO_H_
