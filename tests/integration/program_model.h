#ifndef REMUL_TESTS_INTEGRATION_PROGRAM_MODEL_H_
#define REMUL_TESTS_INTEGRATION_PROGRAM_MODEL_H_

// Programs for tests, and their right answers, by code that shares nothing with
// the server's.

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "remul/v1/program.pb.h"
#include "tests/server/reference.h"

namespace remul {

class ProgramModel {
 public:
  struct Type {
    DType dtype;
    // 0 for integers.
    int64_t width;
    bool pooled = false;
  };
  // What a call brings: a tensor for each input.
  struct Call {
    std::vector<server::Values> inputs;
    std::vector<int> lengths;
  };

  // Every table has this many rows.
  static constexpr int kTableRows = 200;

  explicit ProgramModel(std::mt19937& random) : random_(random) {}

  // These give an index. `text` is a v1::Node in the text format.
  int Add(const std::string& text, Type type);
  int AddInput(Type type);
  int AddConstant(DType dtype, const Dims& shape, double scale = 1);
  void AddOutput(int node);
  // Inputs, `count` nodes of any kind, and outputs.
  void AddRandomGraph(int count);

  // Its constants have layouts and no sources.
  const v1::Program& message() const { return message_; }
  const std::vector<server::Values>& constants() const { return constants_; }
  const std::vector<Type>& inputs() const { return inputs_; }

  Call RandomCall(const std::vector<int>& lengths);
  // Allows a few times the error that rounding each node causes. NaN must be
  // just where it is expected.
  ::testing::AssertionResult Matches(
      const Call& call, const std::vector<server::Values>& outputs) const;

 private:
  int Draw(size_t choices) { return static_cast<int>(random_() % choices); }
  void AddRandomNode(int x);
  std::vector<server::Values> Evaluate(const Call& call, bool rounded) const;

  std::mt19937& random_;
  v1::Program message_;
  std::vector<Type> types_;
  std::vector<Type> inputs_;
  std::vector<server::Values> constants_;
};

}  // namespace remul

#endif  // REMUL_TESTS_INTEGRATION_PROGRAM_MODEL_H_
