#ifndef REMUL_SERVER_PROGRAM_GRAPH_H_
#define REMUL_SERVER_PROGRAM_GRAPH_H_

// A program as its author describes it. proto/remul/v1/program.proto gives the
// meaning of each node.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "common/layout.h"
#include "server/backend/row_operations.h"
#include "server/core/matrix_batch.h"

namespace remul::server {

struct ProgramLimits {
  static constexpr int kNodes = 4096;
  static constexpr int kConstants = 2 * kNodes;
  // Of inputs, and of outputs.
  static constexpr int kValues = 32;
  static constexpr int kNameBytes = 64;
  static constexpr int64_t kWidth = 1 << 20;
  static constexpr int64_t kRows = 1 << 24;
  static constexpr int64_t kAttentionRows = 8192;
};

constexpr bool IsProgramFloat(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16;
}

struct ValueType {
  bool operator==(const ValueType&) const = default;
  bool is_integer() const { return width == 0; }

  DType dtype;
  // 0 for one integer in each row.
  int64_t width;
  // It has a row for each sequence.
  bool pooled = false;
};

// The kinds of node. An int field is the index of a constant.
namespace node {

struct Input {
  std::string name;
  ValueType type;
};
struct Matmul {
  int weight;
  std::optional<int> bias;
  Function function = Function::kNone;
  // The result is f32, whatever the operands are.
  bool widens = false;
  bool tf32 = false;
  bool emulated = false;
};
// y is the node's second value if it reads two, else `row`, else `number`.
struct Arithmetic {
  RowAction::Code code;
  std::optional<int> row;
  float number = 0;
};
struct Activation {
  Function function;
};
// A norm or a softmax.
struct Reduction {
  RowAction::Code code;
  std::optional<int> gamma;
  std::optional<int> beta;
  float epsilon = 0;
};
struct Take {
  int table;
};
struct Slice {
  int64_t begin;
  int64_t end;
};
struct Concat {};
struct Cast {
  DType dtype;
};
struct Positions {};
struct Attention {
  int heads;
  bool causal;
};
struct Pool {
  Pooling::Kind kind;
};

}  // namespace node

struct Node {
  std::variant<node::Input, node::Matmul, node::Arithmetic, node::Activation,
               node::Reduction, node::Take, node::Slice, node::Concat,
               node::Cast, node::Positions, node::Attention, node::Pool>
      kind;
  // The nodes whose values it reads, in the order of the protocol's fields.
  absl::InlinedVector<int, 3> reads;
};

struct Constant {
  // How it lies in a device's buffer, as a matrix without an address.
  struct Stored {
    int64_t offset;
    MatrixBatch matrix;
  };

  Layout layout;
  // Set if it may be used where it is.
  std::optional<Stored> stored;
};

struct Graph {
  struct Output {
    std::string name;
    int node;
  };

  std::vector<Node> nodes;
  std::vector<Output> outputs;
  std::vector<Constant> constants;
};

// Gives the type of each node's value, if the graph is well formed. An error's
// message starts with the field of remul.v1.Program that is at fault.
absl::StatusOr<std::vector<ValueType>> CheckGraph(const Graph& graph);

}  // namespace remul::server

#endif  // REMUL_SERVER_PROGRAM_GRAPH_H_
