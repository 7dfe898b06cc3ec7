// The contract of TopK, alone and after a product.

#include <algorithm>
#include <cmath>
#include <tuple>

#include "absl/strings/str_format.h"
#include "tests/integration/contract_rig.h"

namespace remul {
namespace {

constexpr DType kSources[] = {DType::kF16, DType::kBF16, DType::kF32,
                              DType::kF64, DType::kI8,   DType::kI32};

::testing::AssertionResult AreLargest(const Values& values,
                                      const Values& indices,
                                      const Values& source, int k) {
  const auto [right_values, right_indices] = server::Largest(source, k);
  ::testing::AssertionResult result = SameValues(indices, right_indices)
                                      << " of the indices";
  return result ? SameValues(values, right_values) : result;
}

::testing::AssertionResult AreLargest(
    const absl::StatusOr<MatmulResult>& result, const Values& scores, int k) {
  if (!result.ok()) return ::testing::AssertionFailure() << result.status();
  return AreLargest(ContractTest::Read(*result),
                    ContractTest::Read(result->indices.value().view()), scores,
                    k);
}

// `source` is first rounded to `type`. Layouts and places are drawn at random.
void CheckTopK(ContractTest& test, const Values& unrounded, DType type, int k,
               int homes = 3) {
  if (::testing::Test::HasFailure()) return;
  const Values source = ContractTest::Read(test.Place(unrounded, type).view);
  SCOPED_TRACE(absl::StrFormat("top %d of %s%s", k, DTypeName(type),
                               DimsToString(source.shape)));
  Dims shape = source.shape;
  shape.back() = k;
  const TopKOptions options{test.AnyOutput(shape, type),
                            test.AnyOutput(shape, DType::kI64)};
  REMUL_ASSERT_OK_AND_ASSIGN(
      const TopKResult result,
      test.client().TopK(test.AnyInput(source, type, homes), k, options));
  EXPECT_TRUE(AreLargest(
      ContractTest::Read(result.values, options.values.out),
      ContractTest::Read(result.indices, options.indices.out), source, k));
  test.ReleaseArrays();
}

TEST_P(ContractTest, TopKOfEveryTypeAndShape) {
  const std::pair<Dims, int> cases[] = {{{1}, 1},          {{131}, 7},
                                        {{0, 5}, 2},       {{2, 0, 5}, 5},
                                        {{5, 1}, 1},       {{3, 67}, 1},
                                        {{3, 67}, 67},     {{300, 9}, 3},
                                        {{2, 3, 131}, 10}, {{2, 2, 2, 33}, 33},
                                        {{2, 1024}, 1024}, {{2, 1025}, 1024},
                                        {{3, 9001}, 1},    {{3, 9001}, 100},
                                        {{2, 20011}, 1024}};
  for (const DType type : kSources) {
    for (const auto& [shape, k] : cases) {
      // Stored in a sparse holder, the longest would not fit a tiny device.
      CheckTopK(*this, RandomValues(type, shape, random()), type, k,
                shape.back() > 9001 ? 2 : 3);
    }
  }
}

// Rows of `n` elements that selection is known to get wrong.
Values AwkwardRows(DType type, int64_t n, std::mt19937& random) {
  const double nan = std::nan("");
  const std::vector<double> specials = {nan, -nan, HUGE_VAL, -HUGE_VAL,
                                        0.0, -0.0, 1,        -1};
  // Neighbours in `type` that a narrower one would not tell apart.
  const double large = type == DType::kF64   ? 0x1p52
                       : type == DType::kI32 ? 0x1p30
                       : type == DType::kF32 ? 0x1p23
                                             : 100;
  std::vector<std::vector<double>> rows(11);
  for (int64_t i = 0; i < n; ++i) {
    const auto rank = static_cast<double>(i);
    const auto few = static_cast<double>(random() % 5);
    const double elements[] = {7,
                               rank - 100,
                               100 - rank,
                               few,
                               -1 - few,
                               -HUGE_VAL,
                               nan,
                               random() % 2 == 0 ? 0.0 : -0.0,
                               specials[random() % 8],
                               i % 37 == 36 ? specials[random() % 8] : -few,
                               large + few};
    for (size_t row = 0; row < rows.size(); ++row)
      rows[row].push_back(elements[row]);
  }
  Values values{{std::ssize(rows), n}};
  for (const std::vector<double>& row : rows)
    values.data.insert(values.data.end(), row.begin(), row.end());
  return values;
}

TEST_P(ContractTest, TopKOrdersTiesNanZerosAndInfinities) {
  for (const DType type : kSources) {
    for (const auto& [n, k] :
         {std::pair(67, 1), std::pair(67, 67), std::pair(3001, 1),
          std::pair(3001, 10), std::pair(3001, 1024)}) {
      CheckTopK(*this, AwkwardRows(type, n, random()), type, k, n > 67 ? 2 : 3);
    }
  }
}

TEST_P(ContractTest, TopKOfRowsThatSeveralWorkersShareKeepsThatOrder) {
  for (const DType type : kSources) {
    if (TakesTurn())
      CheckTopK(*this, AwkwardRows(type, 17001, random()), type,
                Draw(2) == 0 ? 3 : 1000, 2);
  }
}

TEST_P(ContractTest, TopKNeverPicksPadding) {
  for (const Types& types : offered()) {
    if (IsComplex(types.d) || !TakesTurn()) continue;
    // Every score is below the zeros that pad a row.
    const Values a = RandomIntegers({3, 65}, 1, 2, random());
    const Values b = RandomIntegers({65, 67}, -2, -1, random());
    const Values scores = Evaluate({a, b, types.a, types.d});
    const Operand queries = Input(a, types.a);
    const Operand stored =
        Input(b, types.b, static_cast<Order>(Draw(2)), Home::kStored);
    REMUL_ASSERT_OK_AND_ASSIGN(
        const MatmulResult kept,
        client().Matmul(queries, stored, {.out_dtype = types.d, .keep = true}));
    for (const int k : {1, 67}) {
      EXPECT_TRUE(AreLargest(
          client().Matmul(queries, stored, {.out_dtype = types.d, .top_k = k}),
          scores, k));
      REMUL_ASSERT_OK_AND_ASSIGN(const TopKResult alone,
                                 client().TopK(*kept.kept, k));
      EXPECT_TRUE(
          AreLargest(Read(alone.values), Read(alone.indices), scores, k));
    }
  }
}

// The scores are exact before they are rounded, and many tie after it.
TEST_P(ContractTest, TopKAfterAProductIsThatOfItsRoundedResult) {
  const std::pair<Shapes, int> cases[] = {{Mnk(1, 1, 1), 1},
                                          {Mnk(0, 9, 5), 2},
                                          {Mnk(3, 9, 0), 4},
                                          {Mnk(5, 131, 35), 131},
                                          {Mnk(70, 301, 35), 10},
                                          {Mnk(2, 67, 1003), 5},
                                          {Mnk(3, 5003, 9), 1024},
                                          {{{3, 4, 9}, {9, 67}}, 1},
                                          {{{2, 1, 4, 9}, {3, 9, 67}}, 7}};
  for (const Types& types : offered()) {
    if (IsComplex(types.d) || types.b == DType::kF8E5M2) continue;
    for (const auto& [shapes, k] : cases) {
      if (!TakesTurn()) continue;
      Recipe recipe = RandomRecipe();
      recipe.exact = true;
      if (recipe.activation != Activation::kNone)
        recipe.activation = Activation::kRelu;
      Problem problem = RandomProblem(types, shapes, recipe);
      if (types.a != DType::kI8 && !problem.b.data.empty())
        problem.b.data.back() = std::nan("");
      MatmulOptions options = OptionsOf(problem);
      options.top_k = k;
      const Operand a = AnyInput(problem.a, types.a);
      ASSERT_TRUE(AreLargest(
          client().Matmul(
              a,
              AnyInput(problem.b, types.b,
                       shapes.b.back() > 1000 || shapes.b[0] > 1000 ? 2 : 3),
              options),
          Evaluate(ExpectedOf(problem)), k))
          << "top " << k << " of " << problem.ToString();
      ReleaseArrays();
    }
  }
}

// A GPU finds these without storing a score.
TEST_P(ContractTest, TopOneOfManyShortRowsOfHalves) {
  if (GetParam().tiny) GTEST_SKIP() << "needs whole steps";
  constexpr int64_t kRows = 17'003;
  const int before = FakeSelectingLaunches();
  const std::tuple<Types, int64_t, int64_t, Order> cases[] = {
      {{DType::kF16, DType::kF16, DType::kF16}, 75, 24, Order::kColumns},
      {{DType::kF16, DType::kF16, DType::kF32}, 72, 40, Order::kRows},
      {{DType::kBF16, DType::kBF16, DType::kBF16}, 40, 136, Order::kRows},
      {{DType::kBF16, DType::kBF16, DType::kF32}, 9, 256, Order::kColumns}};
  int turn = GetParam().lane == Transport::kLocal ? 1 : 0;
  for (const auto& [types, n, k, order] : cases) {
    if (++turn % 2 == 0) continue;
    Problem problem = RandomProblem(types, Mnk(kRows, n, k), {.exact = true});
    if (order == Order::kColumns) {
      problem.bias = RandomIntegers({n}, -200, 200, random(), 1.0 / 64);
      problem.bias_type = types.d;
    }
    problem.a.data[3 * k] = std::nan("");
    problem.a.data[5 * k] = -HUGE_VAL;
    MatmulOptions options = OptionsOf(problem);
    options.top_k = 1;
    EXPECT_TRUE(AreLargest(
        client().Matmul(Input(problem.a, types.a, Order::kRows, Home::kStored),
                        Input(problem.b, types.b, order, Home::kStored),
                        options),
        Evaluate(ExpectedOf(problem)), 1))
        << problem.ToString();
    ReleaseArrays();
  }
  if (GetParam().kind == DeviceKind::kFake) {
    EXPECT_EQ(FakeSelectingLaunches() - before, 2);
  }
}

TEST_P(ContractTest, TopKOfAProductThatIsWantedWholeOrInPart) {
  constexpr DType kType = DType::kF16;
  const Values a = RandomIntegers({65, 35}, -3, 3, random());
  const Values b = RandomIntegers({35, 131}, -3, 3, random());
  const Values w = RandomIntegers({5, 3}, -3, 3, random());
  const Values scores = Evaluate({a, b, kType, kType});
  Values even_columns{{65, 66}};
  for (size_t i = 0; i < scores.data.size(); ++i) {
    if (i % 131 % 2 == 0) even_columns.data.push_back(scores.data[i]);
  }
  Chain chain;
  const auto product = [&](bool keep = false) {
    return chain.Matmul(Input(a, kType), Input(b, kType), {.keep = keep});
  };
  const ChainValue fetched = product();
  const ChainValue kept = product(/*keep=*/true);
  const ChainValue read_twice = product();
  chain.Fetch(fetched);
  const std::pair<Chain::Largest, Values> searches[] = {
      {chain.TopK(fetched, 5), scores},
      {chain.TopK(kept, 5), scores},
      {chain.TopK(read_twice, 5), scores},
      {chain.TopK(read_twice, 5), scores},
      {chain.TopK(product().Transposed(), 5), server::Transposed(scores)},
      {chain.TopK(product().Slice(1, 0, {}, 2), 5), even_columns},
      {chain.TopK(product().Reshaped({-1}), 5),
       {{int64_t{65} * 131}, scores.data}}};
  const ChainValue next =
      chain.Matmul(chain.TopK(product(), 5).values, Input(w, kType));
  REMUL_ASSERT_OK_AND_ASSIGN(const ChainResult result, client().Run(chain));
  EXPECT_TRUE(SameValues(Read(result[fetched]), scores));
  EXPECT_TRUE(SameValues(Read(result[kept]), scores));
  for (const auto& [largest, source] : searches) {
    EXPECT_TRUE(AreLargest(Read(result[largest.values]),
                           Read(result[largest.indices]), source, 5))
        << "output " << largest.values.index();
  }
  EXPECT_TRUE(SameValues(
      Read(result[next]),
      Evaluate({server::Largest(scores, 5).first, w, kType, kType})));
}

TEST_P(ContractTest, TopKOfScoresThatDeviceMemoryCannotHold) {
  if (!GetParam().tiny) GTEST_SKIP() << "needs a small device";
  constexpr DType kType = DType::kF64;
  const Values a = RandomIntegers({24, 2}, -999, 999, random());
  const Values b = RandomIntegers({2, 20011}, -999, 999, random());
  EXPECT_TRUE(
      AreLargest(client().Matmul(Input(a, kType),
                                 Input(b, kType, Order::kRows, Home::kStored),
                                 {.top_k = 10}),
                 Evaluate({a, b, kType, kType}), 10));
}

TEST_P(ContractTest, HugeRowsOfMillions) {
  if (GetParam().tiny) GTEST_SKIP() << "would take minutes";
  constexpr int64_t kLength = 3'000'017;
  const int k = GetParam().lane == Transport::kLocal ? 1024 : 10;
  // In the first row each element displaces one that was found before it.
  Values rows = RandomIntegers({2, kLength}, -100000, 100000, random());
  for (int64_t i = 0; i < kLength; ++i) rows.data[i] = static_cast<double>(i);
  const Operand stored = Input(rows, DType::kF32, Order::kRows, Home::kStored);
  REMUL_ASSERT_OK_AND_ASSIGN(const TopKResult alone, client().TopK(stored, k));
  EXPECT_TRUE(AreLargest(Read(alone.values), Read(alone.indices), rows, k));
  const Values query{{1, 2}, {1, -2}};
  EXPECT_TRUE(AreLargest(
      client().Matmul(Input(query, DType::kF32), stored, {.top_k = k}),
      Evaluate({query, rows, DType::kF32, DType::kF32}), k));
}

TEST_P(ContractTest, SearchesOfOneMatrixMergeAndEachGetsItsOwnAnswer) {
  for (const Types& types : {Types{DType::kF16, DType::kF16, DType::kF16},
                             Types{DType::kF32, DType::kF32, DType::kF32},
                             Types{DType::kI8, DType::kI8, DType::kI32}}) {
    const Values b = RandomIntegers({35, 1201}, -3, 3, random());
    const Operand stored = Input(b, types.b, Order::kColumns, Home::kStored);
    std::vector<Values> queries;
    std::vector<Product> searches;
    for (int i = 0; i < 40; ++i) {
      Values& a = queries.emplace_back(
          RandomIntegers({1 + i % 3, 35}, -3, 3, random()));
      if (i % 7 == 0 && types.a != DType::kI8) a.data[0] = std::nan("");
      searches.push_back(
          {Input(a, types.a, Order::kRows, static_cast<Home>(i % 2)), stored});
      // One in five wants all its scores.
      if (i % 5 != 4)
        searches.back().options.top_k = std::array{10, 1, 33, 1024}[i % 5];
    }
    const auto results = RunAtOnce(searches);
    int most_merged = 0;
    for (size_t i = 0; i < results.size(); ++i) {
      REMUL_ASSERT_OK(results[i]);
      const Values scores = Evaluate({queries[i], b, types.a, types.d});
      const std::optional<int> k = searches[i].options.top_k;
      EXPECT_TRUE(k ? AreLargest(results[i], scores, *k)
                    : SameValues(Read(*results[i]), scores))
          << "search " << i;
      if (k) most_merged = std::max(most_merged, results[i]->report.merged);
    }
    if (GetParam().kind == DeviceKind::kFake && !GetParam().tiny) {
      EXPECT_GT(most_merged, 1) << DTypeName(types.a);
    }
  }
}

}  // namespace
}  // namespace remul
