#ifndef REMUL_PROGRAM_H_
#define REMUL_PROGRAM_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "remul/matmul.h"
#include "remul/operand.h"

namespace remul {

namespace internal {
struct Graph;
}  // namespace internal

// kGelu is the tanh form.
enum class Function : uint8_t {
  kNone,
  kRelu,
  kGelu,
  kGeluErf,
  kSilu,
  kTanh,
  kSigmoid
};
enum class Pooling : uint8_t { kMean, kFirst, kLast };

// A node of a Program: rows by a fixed width, or one integer for each row.
// Cheap to copy. Arithmetic adds a node to its program, and works element by
// element with another value, a number or a constant row.
class ProgramValue {
 public:
  // Its columns from `begin` to before `end`.
  ProgramValue Slice(int64_t begin, int64_t end) const;

  ProgramValue operator+(const ProgramValue& y) const;
  ProgramValue operator-(const ProgramValue& y) const;
  ProgramValue operator*(const ProgramValue& y) const;
  ProgramValue operator+(float y) const;
  ProgramValue operator-(float y) const;
  ProgramValue operator*(float y) const;
  ProgramValue operator+(const Operand& y) const;
  ProgramValue operator-(const Operand& y) const;
  ProgramValue operator*(const Operand& y) const;
  friend ProgramValue operator+(float y, const ProgramValue& x) {
    return x + y;
  }
  friend ProgramValue operator-(float y, const ProgramValue& x);
  friend ProgramValue operator*(float y, const ProgramValue& x) {
    return x * y;
  }
  friend ProgramValue operator+(const Operand& y, const ProgramValue& x) {
    return x + y;
  }
  friend ProgramValue operator-(const Operand& y, const ProgramValue& x);
  friend ProgramValue operator*(const Operand& y, const ProgramValue& x) {
    return x * y;
  }

  // Its place among the nodes, by which errors name it.
  int index() const { return index_; }

 private:
  friend struct internal::Graph;

  ProgramValue(std::shared_ptr<internal::Graph> graph, int index)
      : graph_(std::move(graph)), index_(index) {}

  std::shared_ptr<internal::Graph> graph_;
  int index_;
};

struct LinearOptions {
  // A constant row.
  std::optional<Operand> bias;
  Function activation = Function::kNone;
  // kFull, or kEmulated for f32.
  Precision precision = Precision::kFull;
};

struct NormOptions {
  // Constant rows. Default: ones and zeros.
  std::optional<Operand> gamma;
  std::optional<Operand> beta;
  float epsilon = 1e-5F;
};

// A graph for Client::PutProgram to store. The rows of all who call it go
// through it together:
//
//   Program p;
//   auto x = p.Input("x", DType::kF16, 512);
//   auto h = p.Matmul(x, w, {.bias = b, .activation = Function::kGelu});
//   p.Output("y", p.LayerNorm(h + x, {gamma, beta}));
//   absl::StatusOr<RemoteProgram> model = client.PutProgram(p, "policy");
//
// A constant is a host array, which is borrowed until the program is stored, or
// a stored tensor as it is then. A constant row is [width], of f32 or of the
// value's type. PutProgram reports any mistake. proto/remul/v1/program.proto
// defines each node.
class Program {
 public:
  Program();
  Program(Program&&) = default;
  Program& operator=(Program&&) = default;

  // Floats have a `width`, and integers none.
  ProgramValue Input(const std::string& name, DType dtype, int64_t width = 0);
  void Output(const std::string& name, const ProgramValue& value);

  // Over each row. `weight` is [width of x, width of the result].
  ProgramValue Matmul(const ProgramValue& x, const Operand& weight,
                      const LinearOptions& options = {});
  ProgramValue Activation(const ProgramValue& x, Function function);
  ProgramValue LayerNorm(const ProgramValue& x,
                         const NormOptions& options = {});
  ProgramValue RmsNorm(const ProgramValue& x, const NormOptions& options = {});
  ProgramValue Softmax(const ProgramValue& x);
  // To a length of 1.
  ProgramValue Normalize(const ProgramValue& x);
  // The rows of `table` that the integers `ids` name.
  ProgramValue Take(const Operand& table, const ProgramValue& ids);
  ProgramValue Concat(const std::vector<ProgramValue>& parts);
  ProgramValue Cast(const ProgramValue& x, DType dtype);

  // Over each sequence. Positions are each row's index in its own.
  ProgramValue Positions();
  ProgramValue Attention(const ProgramValue& q, const ProgramValue& k,
                         const ProgramValue& v, int heads, bool causal = false);
  // Has one row for each sequence.
  ProgramValue Pool(const ProgramValue& x, Pooling pooling);

 private:
  friend class Client;

  std::shared_ptr<internal::Graph> graph_;
};

}  // namespace remul

#endif  // REMUL_PROGRAM_H_
