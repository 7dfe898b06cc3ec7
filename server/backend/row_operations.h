#ifndef REMUL_SERVER_BACKEND_ROW_OPERATIONS_H_
#define REMUL_SERVER_BACKEND_ROW_OPERATIONS_H_

// The arguments of the work that stands between a program's products. All of it
// computes in f32, on f32, f16 or bf16 in device memory.

#include <cstddef>
#include <cstdint>

#include "remul/dtype.h"

namespace remul::server {

// Values are those of remul.v1.Function.
enum class Function : uint8_t {
  kNone,
  kRelu,
  kGelu,
  kGeluErf,
  kSilu,
  kTanh,
  kSigmoid,
};

// Rows of adjacent elements, at any alignment.
struct RowOperand {
  std::byte* data = nullptr;
  // Elements between rows. With 0, one row stands for all.
  int64_t pitch = 0;
  DType dtype = DType::kF32;
};

// One operation on the present row, x.
struct RowAction {
  enum class Code : uint8_t {
    // These read y: the operand's row, or `number` if it has no data.
    kLoad,
    kAdd,
    kSubtract,
    kSubtractFrom,
    kMultiply,
    // These depend on all of the row. `number` is a norm's epsilon.
    kLayerNorm,
    kRmsNorm,
    kSoftmax,
    kNormalize,
    kApply,
    // To the operand's type.
    kRound,
    kStore,
  };

  Code code;
  Function function = Function::kNone;
  // y is one element for each row, which is repeated.
  bool repeats = false;
  // A store goes on with zeros, up to a multiple of RowPass::kPadding.
  bool pads = false;
  float number = 0;
  RowOperand operand;
  // If set, y for row i is the operand's row ids[i].
  const int32_t* ids = nullptr;
};

// Does the same actions to each row, in one launch. The first is a load, and
// none reads what another stores.
struct RowPass {
  static constexpr int kMostActions = 16;
  static constexpr int64_t kPadding = 8;
  // In a wider pass, only the second action may depend on all of the row.
  static constexpr int64_t kMostFusedWidth = 8192;

  int64_t rows;
  int64_t width;
  int count;
  RowAction actions[kMostActions];
};

// Up to kRows queries of one sequence.
struct alignas(16) QueryTile {
  static constexpr int kRows = 64;

  // The sequence's first row, and its rows. A tile with none is skipped.
  int32_t begin = 0;
  int32_t length = 0;
  // The first query's index in the sequence.
  int32_t first = 0;
};

// out = softmax(q @ k.T / sqrt(head_width)) @ v, for each head and tile. All
// four have one type. It touches no row outside a tile's sequence.
struct Attention {
  static constexpr int kMostHeadWidth = 256;
  static constexpr int kMostHeads = 65535;

  RowOperand q;
  RowOperand k;
  RowOperand v;
  RowOperand out;
  int heads;
  int head_width;
  bool causal;
  const QueryTile* tiles;
  int64_t tile_count;
};

// Gives `out` one row for each sequence of `x`, whose type it has.
struct Pooling {
  // Values are those of remul.v1.Pooling.
  enum class Kind : uint8_t { kMean = 1, kFirst, kLast };

  RowOperand x;
  RowOperand out;
  Kind kind;
  int64_t width;
  // Sequence i is the rows from starts[i] to starts[i + 1]. An empty one is
  // skipped.
  const int32_t* starts;
  int64_t sequences;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_ROW_OPERATIONS_H_
