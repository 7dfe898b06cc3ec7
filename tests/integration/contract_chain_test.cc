// The contract of requests with many products: chains, lists, and the views of
// attention. Inputs are small integers, so every result is known exactly.

#include <algorithm>
#include <limits>

#include "tests/integration/contract_rig.h"

namespace remul {
namespace {

using server::Permuted;
using server::Transposed;

// Between [batch, seq, head, dim] and [batch, head, seq, dim].
const Dims kHeadsFirst = {0, 2, 1, 3};

Operand HeadsFirst(const Operand& operand) {
  if (operand.host() != nullptr) return operand.host()->Permuted(kHeadsFirst);
  return operand.remote()->Permuted(kHeadsFirst);
}

Values Reshaped(Values values, Dims shape) {
  values.shape = std::move(shape);
  return values;
}

TEST_P(ContractTest, AttentionsViewsAreOperandsAndOutputs) {
  for (const DType type : {DType::kF32, DType::kF16, DType::kBF16}) {
    for (const Dims& shape :
         {Dims{2, 16, 3, 32}, Dims{3, 13, 2, 7}, Dims{1, 67, 2, 65}}) {
      for (const Home home : {Home::kPlain, Home::kShared, Home::kStored}) {
        if (!TakesTurn()) continue;
        SCOPED_TRACE(DTypeName(type) + DimsToString(shape));
        const auto draw = [&] {
          const Values values = RandomIntegers(shape, -1, 1, random());
          return std::pair(Permuted(values, kHeadsFirst),
                           HeadsFirst(Input(values, type, Order::kRows, home)));
        };
        const auto output = [&] {
          return Place(Filled(shape, 77), type, Order::kRows,
                       home != Home::kPlain)
              .view.Permuted(kHeadsFirst);
        };
        const auto [q, q_view] = draw();
        const auto [k, k_view] = draw();
        const auto [v, v_view] = draw();
        const Values scores = Evaluate({q, Transposed(k), type, type});
        EXPECT_TRUE(SameValues(
            Multiply(q_view, k_view, {.op_b = Transpose::kTranspose}), scores));
        const Operand weights = Input(scores, type, Order::kRows, home);
        EXPECT_TRUE(SameValues(Multiply(weights, v_view, {.out = output()}),
                               Evaluate({scores, v, type, type})));

        const MutableView dq = output();
        const MutableView dk = output();
        REMUL_ASSERT_OK(client().MatmulBackward(q_view, k_view, weights,
                                                {.op_b = Transpose::kTranspose,
                                                 .da = {.out = dq},
                                                 .db = {.out = dk}}));
        EXPECT_TRUE(SameValues(Read(dq), Evaluate({scores, k, type, type})));
        EXPECT_TRUE(SameValues(Read(dk),
                               Evaluate({Transposed(scores), q, type, type})));
        ReleaseArrays();
      }
    }
  }
}

TEST_P(ContractTest, AttentionAsOneChain) {
  for (const DType type : {DType::kF32, DType::kF16}) {
    for (const int64_t dim : {16, 23}) {
      const Dims split = {2, 9, 3, dim};
      const Dims joined = {2, 9, 3 * dim};
      const Values x = RandomIntegers({2, 9, 5}, -1, 1, random());
      const Values w_out = RandomIntegers({3 * dim, 7}, -1, 1, random());
      const Operand input = AnyInput(x, type);
      Chain chain;
      const auto project = [&] {
        const Values w = RandomIntegers({5, 3 * dim}, -1, 1, random());
        return std::pair(Permuted(Reshaped(Evaluate({x, w, type, type}), split),
                                  kHeadsFirst),
                         chain.Matmul(input, AnyInput(w, type))
                             .Reshaped(split)
                             .Permuted(kHeadsFirst));
      };
      const auto [q, q_value] = project();
      const auto [k, k_value] = project();
      const auto [v, v_value] = project();
      const ChainValue context =
          chain.Matmul(chain.Matmul(q_value, k_value.Transposed()), v_value);
      const ChainValue y = chain.Matmul(
          chain.Copy(context.Permuted(kHeadsFirst)).Reshaped(joined),
          AnyInput(w_out, type), {.out_dtype = DType::kF32});
      REMUL_ASSERT_OK_AND_ASSIGN(const ChainResult result, client().Run(chain));
      const Values heads =
          Evaluate({Evaluate({q, Transposed(k), type, type}), v, type, type});
      EXPECT_TRUE(
          SameValues(Read(result[y]),
                     Evaluate({Reshaped(Permuted(heads, kHeadsFirst), joined),
                               w_out, type, DType::kF32})))
          << DTypeName(type) << ", dim " << dim;
    }
  }
}

TEST_P(ContractTest, AChainOfLayersWithAResidual) {
  for (const DType type :
       {DType::kF32, DType::kF64, DType::kF16, DType::kBF16, DType::kI8}) {
    const DType bias_type = type == DType::kI8 ? DType::kF32 : type;
    const Values x = RandomIntegers({2, 33, 67}, -2, 2, random());
    const Values w1 = RandomIntegers({67, 131}, -2, 2, random());
    const Values w2 = RandomIntegers({131, 67}, -2, 2, random());
    const Values b1 = RandomIntegers({131}, -9, 9, random());
    const Values b2 = RandomIntegers({67}, -9, 9, random());
    Chain chain;
    const ChainValue input = chain.Copy(AnyInput(x, type));
    const ChainValue h = chain.Matmul(input, AnyInput(w1, type),
                                      {.bias = AnyInput(b1, bias_type),
                                       .activation = Activation::kRelu,
                                       .out_dtype = type});
    const ChainValue y = chain.Matmul(h, AnyInput(w2, type),
                                      {.alpha = 0.125,
                                       .c = input,
                                       .bias = AnyInput(b2, bias_type),
                                       .out_dtype = type});
    const Values hidden = Evaluate(
        {x, w1, type, type, 1, 0, nullptr, &b1, Expected::Function::kRelu});
    const Values expected =
        Evaluate({hidden, w2, type, type, 0.125, 1, &x, &b2});
    // The second run may find the first one's plans and memory.
    for (int run = 0; run < 2; ++run) {
      REMUL_ASSERT_OK_AND_ASSIGN(const ChainResult result, client().Run(chain));
      EXPECT_TRUE(SameValues(Read(result[y]), expected)) << DTypeName(type);
    }
  }
}

TEST_P(ContractTest, EarlierResultsServeAsBiasScalesAndGradients) {
  constexpr DType kType = DType::kF32;
  const Values a = RandomIntegers({65, 9}, -2, 2, random());
  const Values b = RandomIntegers({9, 65}, -2, 2, random());
  const Values u = RandomIntegers({1, 9}, -2, 2, random());
  const Operand left = Input(a, kType);
  const Operand right = Input(b, kType);
  Chain chain;
  const ChainValue row = chain.Matmul(Input(u, kType), right).Reshaped({65});
  const ChainValue d =
      chain.Matmul(left, right, {.bias = row, .scale_a = row, .scale_b = row});
  const Chain::Gradients gradients = chain.MatmulBackward(left, right, d);
  const ChainValue summed = chain.Matmul(Input(u, kType), gradients.db);
  REMUL_ASSERT_OK_AND_ASSIGN(const ChainResult result, client().Run(chain));
  const Values vector = Reshaped(Evaluate({u, b, kType, kType}), {65});
  const Values grad = Evaluate({.a = a,
                                .b = b,
                                .input = kType,
                                .output = kType,
                                .bias = &vector,
                                .scale_a = &vector,
                                .scale_b = &vector});
  const Values db = Evaluate({Transposed(a), grad, kType, kType});
  EXPECT_TRUE(SameValues(Read(result[gradients.da]),
                         Evaluate({grad, Transposed(b), kType, kType})));
  EXPECT_TRUE(
      SameValues(Read(result[summed]), Evaluate({u, db, kType, kType})));
}

constexpr int kListLength = 200;

TEST_P(ContractTest, AListOfEqualShapes) {
  const Types all_types[] = {{DType::kF32, DType::kF32, DType::kF32},
                             {DType::kBF16, DType::kBF16, DType::kBF16},
                             {DType::kC64, DType::kC64, DType::kC64},
                             {DType::kI8, DType::kI8, DType::kI32},
                             {DType::kF8E4M3, DType::kF8E5M2, DType::kF16}};
  // The first three have one home for all. In the last, each product has its
  // own layouts, homes and options, which must not be taken for its
  // neighbour's.
  for (const Types& types : all_types) {
    for (int variant = 0; variant < 4; ++variant) {
      if (!TakesTurn()) continue;
      const bool mixed = variant == 3;
      const auto home = static_cast<Home>(variant % 3);
      const Shapes shapes = Draw(2) == 0 ? Mnk(5, 7, 9) : Mnk(8, 16, 16);
      const bool bias = Draw(2) == 0;
      std::vector<Problem> problems;
      std::vector<Product> products;
      while (problems.size() < kListLength) {
        Problem& problem = problems.emplace_back(RandomProblem(
            types, shapes,
            {.c = mixed && Draw(8) == 0,
             .bias = mixed ? Draw(8) == 0 : bias,
             .activation =
                 mixed && Draw(8) == 0 ? Activation::kRelu : Activation::kNone,
             .scales = mixed && Draw(8) == 0 ? Scales::kBoth : Scales::kNone,
             .exact = true}));
        if (!mixed) problem.alpha = 1;
        const auto input = [&](const Values& values, DType type) {
          return mixed ? AnyInput(values, type)
                       : Input(values, type, Order::kRows, home);
        };
        MatmulOptions options = OptionsOf(problem, mixed ? 3 : 1);
        const Dims d = server::ProductShape(shapes.a, shapes.b);
        if (mixed) {
          const OutputOptions output = AnyOutput(d, types.d);
          options.out = output.out;
          options.keep = output.keep;
        } else if (home == Home::kShared) {
          options.out = Place(Filled(d, 77), types.d, Order::kRows, true).view;
        } else {
          options.keep = home == Home::kStored;
        }
        products.push_back(
            {input(problem.a, types.a), input(problem.b, types.b), options});
      }
      REMUL_ASSERT_OK_AND_ASSIGN(const auto results,
                                 client().MatmulMany(products));
      ASSERT_EQ(results.size(), kListLength);
      for (int i = 0; i < kListLength; ++i) {
        ASSERT_TRUE(SameValues(Read(results[i], products[i].options.out),
                               Evaluate(ExpectedOf(problems[i]))))
            << "variant " << variant << ", product " << i << ": "
            << problems[i].ToString();
      }
      ReleaseArrays();
    }
  }
}

TEST_P(ContractTest, AListOfEqualShapesIsNoLoopOfLaunches) {
  if (GetParam().kind != DeviceKind::kFake || GetParam().tiny)
    GTEST_SKIP() << "needs a device that counts its launches, and whole steps";
  for (const Home home : {Home::kPlain, Home::kShared, Home::kStored}) {
    std::vector<Product> products;
    while (products.size() < kListLength) {
      const Values ones = Filled({16, 16}, 1);
      products.push_back({Input(ones, DType::kF16, Order::kRows, home),
                          Input(ones, DType::kF16, Order::kRows, home)});
    }
    // The least of a few, because tuning launches products too.
    int least = std::numeric_limits<int>::max();
    for (int run = 0; run < 3; ++run) {
      const int before = FakeLaunches();
      REMUL_ASSERT_OK(client().MatmulMany(products));
      least = std::min(least, FakeLaunches() - before);
    }
    EXPECT_THAT(least, ::testing::AllOf(::testing::Gt(0), ::testing::Le(4)))
        << "home " << static_cast<int>(home);
  }
}

TEST_P(ContractTest, EqualShapesThatReadOneAnotherKeepTheirOrder) {
  for (const DType type : {DType::kF32, DType::kF16}) {
    // Each moves the columns on and negates one, so values stay small.
    const auto shift = [&] {
      Values matrix = Filled({9, 9}, 0);
      const int step = 1 + Draw(8);
      for (int i = 0; i < 9; ++i)
        matrix.data[i * 9 + (i + step) % 9] = i == 0 ? -1 : 1;
      return matrix;
    };
    Chain chain;
    std::vector<ChainValue> outputs;
    std::vector<Values> expected;
    for (int i = 0; i < kListLength; ++i) {
      // An operand is an earlier result with the odds of one in three.
      const int source =
          i > 0 && Draw(3) == 0 ? i - 1 - Draw(std::min(i, 6)) : -1;
      const Values x = source < 0 ? RandomIntegers({9, 9}, -99, 99, random())
                                  : expected[source];
      const Operand operand = source < 0 ? Input(x, type) : outputs[source];
      const Values moves = shift();
      const bool left = Draw(2) == 0;
      outputs.push_back(left ? chain.Matmul(Input(moves, type), operand)
                             : chain.Matmul(operand, Input(moves, type)));
      expected.push_back(
          Evaluate({left ? moves : x, left ? x : moves, type, type}));
      chain.Fetch(outputs.back());
    }
    REMUL_ASSERT_OK_AND_ASSIGN(const ChainResult result, client().Run(chain));
    for (int i = 0; i < kListLength; ++i)
      ASSERT_TRUE(SameValues(Read(result[outputs[i]]), expected[i]))
          << "op " << i;
  }
}

}  // namespace
}  // namespace remul
