#include "server/program/compile.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/server/fake_device.h"
#include "tests/support/status_testing.h"

namespace remul::server {
namespace {

using Code = RowAction::Code;

constexpr int64_t kWidth = 384;

class CompileTest : public ::testing::Test {
 protected:
  int Add(Node node) {
    graph_.nodes.push_back(std::move(node));
    return static_cast<int>(graph_.nodes.size()) - 1;
  }
  int Input(int64_t width) {
    return Add({node::Input{"x", {DType::kF16, width}}});
  }
  int NewConstant(const Dims& shape) {
    graph_.constants.push_back({Layout::Create(DType::kF16, shape).value()});
    return static_cast<int>(graph_.constants.size()) - 1;
  }
  int Linear(int x, int64_t k, int64_t n, Function function = Function::kNone) {
    return Add(
        {node::Matmul{NewConstant({k, n}), NewConstant({n}), function}, {x}});
  }
  int AddAndNorm(int x, int y) {
    return Add({node::Reduction{Code::kLayerNorm, NewConstant({kWidth}),
                                NewConstant({kWidth})},
                {Add({node::Arithmetic{Code::kAdd}, {x, y}})}});
  }
  int EncoderLayer(int x) {
    const int heads =
        Add({node::Attention{12},
             {Linear(x, kWidth, kWidth), Linear(x, kWidth, kWidth),
              Linear(x, kWidth, kWidth)}});
    x = AddAndNorm(x, Linear(heads, kWidth, kWidth));
    return AddAndNorm(
        x, Linear(Linear(x, kWidth, 4 * kWidth, Function::kGeluErf), 4 * kWidth,
                  kWidth));
  }
  absl::StatusOr<Program> CompileUpTo(int output) {
    graph_.outputs = {{"y", output}};
    return Compile(graph_, Origin::kProgram, FakeDevice().traits());
  }

  Graph& graph() { return graph_; }

 private:
  Graph graph_;
};

TEST_F(CompileTest, AnEncoderLayerIsEightLaunchesAndMoreLayersTakeNoMoreArena) {
  int x = EncoderLayer(Input(kWidth));
  REMUL_ASSERT_OK_AND_ASSIGN(const Program one, CompileUpTo(x));
  // Four products, the attention, GELU and two norms.
  EXPECT_EQ(one.instructions.size(), 8);
  for (int layer = 1; layer < 12; ++layer) x = EncoderLayer(x);
  REMUL_ASSERT_OK_AND_ASSIGN(const Program twelve, CompileUpTo(x));
  EXPECT_EQ(twelve.instructions.size(), 12 * 8);
  // At most, the two sides of GELU and what waits to be added are needed at
  // once.
  EXPECT_LE(twelve.row_bytes, 12 * kWidth * 2);
}

TEST_F(CompileTest, ABiasAndAReluAfterAProductCostNoLaunch) {
  const int product = Add({node::Matmul{NewConstant({8, 16})}, {Input(8)}});
  const int biased =
      Add({node::Arithmetic{Code::kAdd, NewConstant({16})}, {product}});
  REMUL_ASSERT_OK_AND_ASSIGN(
      const Program program,
      CompileUpTo(Add({node::Activation{Function::kRelu}, {biased}})));
  ASSERT_EQ(program.instructions.size(), 1);
  const auto& matmul =
      std::get<instruction::Matmul>(program.instructions[0].kind);
  EXPECT_TRUE(matmul.bias.exists());
  EXPECT_EQ(matmul.activation, Activation::kRelu);
}

TEST_F(CompileTest, OnlyAProductOfHalvesFusesTheLibrarysInexactGelu) {
  const int x = Input(8);
  for (const bool widens : {false, true}) {
    const node::Matmul product{.weight = NewConstant({8, 16}),
                               .function = Function::kGelu,
                               .widens = widens};
    REMUL_ASSERT_OK_AND_ASSIGN(const Program program,
                               CompileUpTo(Add({product, {x}})));
    EXPECT_EQ(
        std::get<instruction::Matmul>(program.instructions[0].kind).activation,
        widens ? Activation::kNone : Activation::kGelu);
  }
}

TEST_F(CompileTest, AnAlignedStoredWeightIsNotCopiedAndAnOddOneIsPadded) {
  const int aligned = NewConstant({8, 16});
  graph().constants[aligned].stored = {0, {.stride = {0, 16, 1}}};
  const int odd = NewConstant({16, 5});
  graph().constants[odd].stored = {0, {.stride = {0, 5, 1}}};
  const int hidden = Add({node::Matmul{aligned}, {Input(8)}});
  REMUL_ASSERT_OK_AND_ASSIGN(const Program program,
                             CompileUpTo(Add({node::Matmul{odd}, {hidden}})));
  EXPECT_THAT(program.stored, ::testing::ElementsAre(aligned));
  ASSERT_EQ(program.packed.size(), 1);
  EXPECT_EQ(program.packed[0].elements, 16 * 8);
}

TEST_F(CompileTest, WhatNoOutputNeedsIsLeftOut) {
  const int x = Input(kWidth);
  EncoderLayer(x);
  REMUL_ASSERT_OK_AND_ASSIGN(const Program program, CompileUpTo(x));
  EXPECT_TRUE(program.instructions.empty() && program.packed.empty());
  EXPECT_FALSE(program.has_sequences());
}

}  // namespace
}  // namespace remul::server
