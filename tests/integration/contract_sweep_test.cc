// The contract, swept over types, shapes, layouts, places and epilogues.

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "tests/integration/contract_rig.h"

namespace remul {
namespace {

constexpr Activation kActivations[] = {Activation::kNone, Activation::kRelu,
                                       Activation::kGelu, Activation::kSilu};

class Sweep {
 public:
  explicit Sweep(ContractTest& test) : test_(test) {}

  // What is not given is drawn at random: layouts, places and transposes. Bits
  // 0 and 1 of `by_columns` say which operands are column-major after those.
  void Check(const Problem& problem, int by_columns, int homes = 3) {
    if (::testing::Test::HasFailure()) return;
    const Types& types = problem.types;
    MatmulOptions options = test_.OptionsOf(problem, homes);
    std::string trace = problem.ToString();
    const auto operand = [&](const Values& values, DType type, bool columns,
                             Transpose& op) {
      op =
          static_cast<Transpose>(IsComplex(type) || Draw(3) == 0 ? Draw(3) : 0);
      const Order order = OrderOf(columns != (op != Transpose::kNone));
      const auto home = static_cast<Home>(Draw(homes));
      absl::StrAppendFormat(&trace, "; op %d, order %d, home %d", op, order,
                            home);
      return test_.Input(Apply(op, values), type, order, home);
    };
    const Operand a =
        operand(problem.a, types.a, by_columns % 2 != 0, options.op_a);
    const Operand b =
        operand(problem.b, types.b, by_columns / 2 != 0, options.op_b);

    const Dims shape = server::ProductShape(problem.a.shape, problem.b.shape);
    const auto order = static_cast<Order>(Draw(2) == 0 ? 0 : Draw(6));
    const auto home = static_cast<Home>(Draw(homes));
    const bool out_is_c =
        problem.c && problem.c->shape == shape && Draw(2) == 0;
    SCOPED_TRACE(absl::StrFormat("%s; d: order %d, home %d, in place %d", trace,
                                 order, home, out_is_c));
    std::optional<ContractTest::Placed> out;
    if (home == Home::kStored) {
      options.keep = true;
    } else if (out_is_c || home == Home::kShared || order != Order::kRows) {
      out = test_.Place(out_is_c ? *problem.c : Filled(shape, std::nan("")),
                        types.d, order, home == Home::kShared);
      options.out = out->view;
      if (out_is_c) options.c = out->view;
    }

    const Values d = test_.Multiply(a, b, options);
    EXPECT_TRUE(Matches(d, test_.ExpectedOf(problem)));
    if (out && order != Order::kRows && d.shape == shape) {
      const Array& clean = *test_.Place(d, types.d, order).whole;
      EXPECT_TRUE(std::equal(clean.data(), clean.data() + clean.bytes(),
                             out->whole->data()))
          << "elements beside `out` were written";
    }
    test_.ReleaseArrays();
  }

  // With a random epilogue.
  void Check(const Types& types, const Shapes& shapes, int by_columns,
             int homes = 3) {
    Check(test_.RandomProblem(types, shapes, test_.RandomRecipe()), by_columns,
          homes);
  }

  void CheckEveryLayout(const std::vector<Shapes>& all_shapes) {
    for (const Types& types : test_.offered()) {
      for (const Shapes& shapes : all_shapes) {
        // The lanes take two layouts each.
        const bool mixed = test_.TakesTurn();
        Check(types, shapes, mixed ? 1 : 0);
        Check(types, shapes, mixed ? 2 : 3);
      }
    }
  }

 private:
  int Draw(int choices) { return test_.Draw(choices); }

  Order OrderOf(bool by_columns) {
    if (by_columns) return Draw(3) == 0 ? Order::kWideColumns : Order::kColumns;
    return std::array{
        Order::kRows,     Order::kRows,        Order::kRows,
        Order::kWideRows, Order::kOffsetByOne, Order::kSparse}[Draw(6)];
  }

  ContractTest& test_;
};

// The 8-bit floats share all that follows their sums, so e4m3 stands for them.
bool IsTypical(const Types& types) {
  return types.a != DType::kF8E5M2 && types.b != DType::kF8E5M2;
}

TEST_P(ContractTest, EveryDocumentedCombinationOfTypesIsOffered) {
  std::vector<std::string> names;
  for (const Types& types : offered()) {
    names.push_back(absl::StrFormat("%s %s %s", DTypeName(types.a),
                                    DTypeName(types.b), DTypeName(types.d)));
  }
  std::vector<std::string> expected = {
      "f32 f32 f32",    "f64 f64 f64",   "f16 f16 f16", "f16 f16 f32",
      "bf16 bf16 bf16", "bf16 bf16 f32", "c64 c64 c64", "c128 c128 c128",
      "i8 i8 i32",      "i8 i8 i8"};
  for (const std::string operands :
       {"i8 i8", "e4m3 e4m3", "e4m3 e5m2", "e5m2 e4m3", "e5m2 e5m2"}) {
    for (const char* output : {" f16", " bf16", " f32"})
      expected.push_back(operands + output);
  }
  EXPECT_THAT(names, ::testing::UnorderedElementsAreArray(expected));
}

TEST_P(ContractTest, EmptyAndSingleSizes) {
  Sweep(*this).CheckEveryLayout(
      {Mnk(3, 4, 0), Mnk(0, 2, 5), Mnk(2, 0, 5), Mnk(70, 67, 0), Mnk(1, 1, 1),
       Mnk(1, 67, 75), Mnk(67, 1, 75), Mnk(67, 75, 1), Mnk(1, 1, 1003)});
}

TEST_P(ContractTest, OddAndAlignedSizes) {
  Sweep(*this).CheckEveryLayout({Mnk(2, 3, 5), Mnk(33, 17, 35), Mnk(64, 80, 96),
                                 Mnk(65, 71, 67), Mnk(127, 61, 131)});
}

TEST_P(ContractTest, Batches) {
  Sweep(*this).CheckEveryLayout({
      {{0, 2, 3}, {0, 3, 4}},
      {{5, 9, 7}, {5, 7, 11}},
      {{3, 16, 64}, {64, 72}},
      {{7, 1, 67}, {1, 67, 65}},
      {{65, 9}, {3, 9, 66}},
      {{2, 1, 5, 6}, {3, 6, 7}},
      {{2, 3, 1, 4, 3}, {2, 1, 4, 3, 5}},
      {{2, 66, 67}, {2, 67, 65}},
  });
}

TEST_P(ContractTest, TinyAndThinMatrices) {
  Sweep sweep(*this);
  const Shapes all_shapes[] = {
      {{700, 3, 3}, {700, 3, 3}}, {{300, 4, 2}, {300, 2, 1}},
      {{9, 17, 17}, {9, 17, 17}}, {{5, 32, 32}, {5, 32, 32}},
      {{6, 31}, {40, 31, 5}},     {{2, 1100, 3}, {2, 3, 5}},
      {{2, 7, 13}, {2, 13, 333}}, Mnk(201, 15, 63)};
  for (const Types& types : offered()) {
    if (SizeOf(types.a) == 1) continue;
    for (const Shapes& shapes : all_shapes) {
      if (!TakesTurn()) continue;
      sweep.Check(RandomProblem(types, shapes, {}), Draw(4));
      sweep.Check(types, shapes, Draw(4));
    }
  }
}

TEST_P(ContractTest, SeveralPanels) {
  Sweep sweep(*this);
  for (const Types& types : offered()) {
    if (GetParam().tiny) {
      const bool mixed = TakesTurn();
      sweep.Check(types, Mnk(203, 189, 50), mixed ? 1 : 0, 2);
      sweep.Check(types, Mnk(203, 189, 50), mixed ? 2 : 3, 2);
      sweep.Check(types, Mnk(37, 41, 700), Draw(4), 2);
      sweep.Check(types, {{40, 12, 20}, {40, 20, 10}}, Draw(4));
    } else if (IsTypical(types)) {
      sweep.Check(types,
                  TakesTurn() ? Mnk(1283, 1409, 1100)
                              : Shapes{{300, 70, 90}, {300, 90, 60}},
                  Draw(4));
    }
  }
}

TEST_P(ContractTest, OperandsLargerThanDeviceMemory) {
  if (!GetParam().tiny || GetParam().lane != Transport::kLocal)
    GTEST_SKIP() << "needs regions and a small device";
  for (const Types& types : offered()) {
    if (!IsTypical(types)) continue;
    Sweep(*this).Check(types, Mnk(1030, 810, 60), Draw(4), 2);
    Sweep(*this).Check(types, Mnk(30, 20, SizeOf(types.a) == 1 ? 70000 : 40000),
                       Draw(4), 2);
  }
}

TEST_P(ContractTest, EveryEpilogue) {
  const Shapes matrices[] = {Mnk(16, 32, 48), Mnk(33, 17, 35)};
  const Shapes batches[] = {{{3, 5, 9}, {9, 7}},
                            {{2, 1, 5, 9}, {3, 9, 7}},
                            {{2, 16, 16}, {2, 16, 32}}};
  for (const Types& types : offered()) {
    if (!IsTypical(types) || IsComplex(types.d) || types.d == DType::kI32)
      continue;
    for (const Activation activation : kActivations) {
      for (int choice = 0; choice < 2 * 2 * 6; ++choice) {
        if (!TakesTurn()) continue;
        const Recipe recipe{choice % 2 != 0, choice / 2 % 2 != 0, activation,
                            static_cast<Scales>(choice / 4)};
        const bool batched = recipe.scales == Scales::kBatched || Draw(4) == 0;
        const Problem problem = RandomProblem(
            types, batched ? batches[Draw(3)] : matrices[Draw(2)], recipe);
        Sweep(*this).Check(problem, Draw(4));
      }
    }
  }
}

// This is the form that a GPU's library can fuse.
TEST_P(ContractTest, ALinearLayerOnStoredTensors) {
  for (const Types& types : offered()) {
    for (const Activation activation : kActivations) {
      if (!TakesTurn()) continue;
      const Problem layer = RandomProblem(
          types, Mnk(64, 80, 96), {.bias = true, .activation = activation});
      MatmulOptions options = OptionsOf(layer);
      options.keep = true;
      EXPECT_TRUE(Matches(
          Multiply(Input(layer.a, types.a, Order::kRows, Home::kStored),
                   Input(layer.b, types.b, Order::kColumns, Home::kStored),
                   options),
          ExpectedOf(layer)))
          << layer.ToString();
      ReleaseArrays();
    }
  }
}

TEST_P(ContractTest, WithNoProductTheEpilogueRunsAndNoScaleIsRead) {
  for (const Types& types : offered()) {
    if (!IsTypical(types) || types.d == DType::kI32) continue;
    for (const Activation activation : kActivations) {
      const int64_t k = TakesTurn() ? 0 : 9;
      Problem problem = RandomProblem(
          types, {{2, 5, k}, {k, 67}},
          {Draw(2) == 0, Draw(4) != 0, activation, Scales::kBoth});
      if (k != 0) problem.alpha = 0;
      for (Values* unread : {&problem.a, &problem.b})
        *unread = Filled(unread->shape, std::nan(""));
      for (std::optional<Values>* unread :
           {&problem.scale_a, &problem.scale_b}) {
        if (*unread) *unread = Filled((*unread)->shape, std::nan(""));
      }
      Sweep(*this).Check(problem, Draw(4));
    }
  }
}

// No error bound hides a second rounding here, nor a bias that lost bits.
TEST_P(ContractTest, ExactSumsAreRoundedOnce) {
  for (const Types& types : offered()) {
    for (const Shapes& shapes : {Mnk(32, 48, 208), Mnk(33, 47, 201)}) {
      for (const Recipe& recipe :
           {Recipe{.bias = true,
           .activation = static_cast<Activation>(Draw(2)),
           .exact = true},
            Recipe{true, true, Activation::kRelu, Scales::kBoth, true}}) {
        const Problem problem = RandomProblem(types, shapes, recipe);
        EXPECT_TRUE(
            SameValues(Multiply(problem), Evaluate(ExpectedOf(problem))))
            << problem.ToString();
        ReleaseArrays();
      }
    }
  }
}

TEST_P(ContractTest, ListOfProductsEachWithItsOwnShapeAndOptions) {
  std::vector<Problem> problems;
  std::vector<Product> products;
  for (const Types& types : offered()) {
    const int64_t i = std::ssize(problems);
    Problem& problem = problems.emplace_back(RandomProblem(
        types, Mnk(1 + i * 37 % 90, 1 + i * 23 % 70, i * 41 % 100),
        RandomRecipe()));
    if (types.d != DType::kI32) {
      problem.alpha *= 0.25 * static_cast<double>(i) - 1;
      problem.beta *= 0.5 * static_cast<double>(i % 3);
    }
    products.push_back(
        {Input(problem.a, types.a),
         Input(problem.b, types.b, Order::kColumns, static_cast<Home>(i % 3)),
         OptionsOf(problem, 2)});
  }
  REMUL_ASSERT_OK_AND_ASSIGN(const auto results, client().MatmulMany(products));
  ASSERT_EQ(results.size(), problems.size());
  for (size_t i = 0; i < problems.size(); ++i) {
    EXPECT_TRUE(Matches(Read(results[i]), ExpectedOf(problems[i])))
        << problems[i].ToString();
  }
}

}  // namespace
}  // namespace remul
