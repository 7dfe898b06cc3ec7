#ifndef REMUL_SERVER_PROGRAM_PROGRAM_H_
#define REMUL_SERVER_PROGRAM_PROGRAM_H_

// A graph as a device runs it: one launch for each instruction, over buffers
// that have no addresses yet.

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/backend/row_operations.h"
#include "server/core/gemm_types.h"
#include "server/program/graph.h"

namespace remul::server {

struct Buffer {
  enum class Area : uint8_t {
    // In the arena, with a row for each of a batch's rows or sequences.
    kRows,
    kSequences,
    // That of a constant which is used where it is stored.
    kStored,
    // One that holds packed constants.
    kPacked,
  };

  bool operator==(const Buffer&) const = default;
  bool in_arena() const { return area <= Area::kSequences; }

  Area area;
  // In the arena: the bytes of each row that the buffers before it take, and
  // that it takes. Else: its index in Program::stored or Program::packed.
  int64_t start = 0;
  int64_t row_bytes = 0;
};

// Rows in a buffer, counted in elements.
struct Location {
  static constexpr int kNowhere = -1;

  bool operator==(const Location&) const = default;
  bool exists() const { return buffer != kNowhere; }

  int buffer = kNowhere;
  DType dtype = DType::kF32;
  int64_t offset = 0;
  int64_t pitch = 0;
};

// How many rows run together.
struct BatchSize {
  BatchSize& operator+=(const BatchSize& other) {
    rows += other.rows;
    sequences += other.sequences;
    pairs += other.pairs;
    return *this;
  }

  int64_t rows = 0;
  int64_t sequences = 0;
  // The sum of the squares of the sequences' lengths.
  int64_t pairs = 0;
};

// What some instructions take, for a batch of any size.
struct LinearCost {
  bool operator==(const LinearCost&) const = default;
  double Of(const BatchSize& size) const {
    return fixed + row * static_cast<double>(size.rows) +
           sequence * static_cast<double>(size.sequences) +
           pair * static_cast<double>(size.pairs);
  }

  double fixed = 0;
  double row = 0;
  double sequence = 0;
  double pair = 0;
};

namespace instruction {

// k and n are padded to the device's alignment.
struct Matmul {
  bool operator==(const Matmul&) const = default;

  Location x;
  Location weight;
  Location bias;
  Location out;
  int64_t k;
  int64_t n;
  bool column_major;
  Activation activation;
  bool tf32;
  bool emulated;
};

struct MapRows {
  // As RowAction.
  struct Action {
    bool operator==(const Action&) const = default;

    RowAction::Code code;
    Location operand;
    // The bits of a float, so that equal ones compute alike.
    uint32_t number = 0;
    Function function = Function::kNone;
    bool repeats = false;
    bool pads = false;
    // A column of integers.
    std::optional<int> ids;
  };

  bool operator==(const MapRows&) const = default;

  int64_t width;
  std::vector<Action> actions;
};

struct Attend {
  bool operator==(const Attend&) const = default;

  Location q;
  Location k;
  Location v;
  Location out;
  int heads;
  int head_width;
  bool causal;
};

struct Pool {
  bool operator==(const Pool&) const = default;

  Location x;
  Location out;
  Pooling::Kind kind;
  int64_t width;
};

}  // namespace instruction

struct Instruction {
  bool operator==(const Instruction&) const = default;

  std::variant<instruction::Matmul, instruction::MapRows, instruction::Attend,
               instruction::Pool>
      kind;
  // It writes a row for each sequence.
  bool pooled;
  // In seconds, roughly.
  LinearCost cost;
};

// Equal programs compute alike, from equal constants.
struct Program {
  // An input or an output.
  struct Port {
    bool operator==(const Port&) const = default;

    std::string name;
    ValueType type;
    // Floats lie here, and integers in a column. An input that nothing reads
    // has neither.
    Location location;
    std::optional<int> column;
    // Integers must be below this.
    int64_t limit = std::numeric_limits<int32_t>::max();
  };

  // Memory that holds copies of constants, and the zeros that pad them.
  struct Packed {
    // A matrix within it. A constant row is a matrix of one row.
    struct Part {
      bool operator==(const Part&) const = default;

      // Empty for zeros.
      std::optional<int> constant;
      int64_t offset;
      std::array<int64_t, 2> size;
      std::array<int64_t, 2> strides;
    };

    bool operator==(const Packed&) const = default;
    int64_t bytes() const { return elements * SizeOf(dtype); }

    DType dtype;
    int64_t elements = 0;
    std::vector<Part> parts;
  };

  bool operator==(const Program&) const = default;
  // Whether it tells one sequence from the next.
  bool has_sequences() const { return positions || attends || pools; }

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Instruction> instructions;
  // Of all of them: roughly their seconds, and their arithmetic.
  LinearCost cost;
  LinearCost flops;

  std::vector<Buffer> buffers;
  // Bytes of arena for each row, and for each sequence.
  int64_t row_bytes = 0;
  int64_t sequence_bytes = 0;
  // The constants that are used where they are stored.
  std::vector<int> stored;
  std::vector<Packed> packed;

  // How many integers each row has, and which of them is its position.
  int columns = 0;
  std::optional<int> positions;
  bool attends = false;
  bool pools = false;
  // Whether a product may be emulated.
  bool emulates = false;
  // The most rows in a sequence.
  int64_t max_length = ProgramLimits::kRows;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_PROGRAM_PROGRAM_H_
