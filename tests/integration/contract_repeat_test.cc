// The contract on when a result repeats: integers, `deterministic` and tokens.

#include <algorithm>
#include <thread>

#include "tests/integration/contract_rig.h"

namespace remul {
namespace {

bool SameBits(const Array& x, const Array& y) {
  return x.shape() == y.shape() &&
         std::equal(x.data(), x.data() + x.bytes(), y.data());
}

TEST_P(ContractTest, IntegerResultsAreThoseOfTheCpu) {
  for (int trial = 0; trial < 25; ++trial) {
    const Problem problem = RandomProblem(
        {DType::kI8, DType::kI8, trial == 0 ? DType::kI32 : DType::kI8},
        {{2, 65, 131}, {131, 71}},
        {Draw(2) == 0, Draw(2) == 0, static_cast<Activation>(trial % 4),
         static_cast<Scales>(trial / 4 % 6)});
    const Operand a = AnyInput(problem.a, DType::kI8, 1);
    const Operand b = AnyInput(problem.b, DType::kI8, 1);
    const MatmulOptions options = OptionsOf(problem, 1);
    REMUL_ASSERT_OK_AND_ASSIGN(const MatmulResult here,
                               client().Matmul(a, b, options));
    REMUL_ASSERT_OK_AND_ASSIGN(const MatmulResult cpu,
                               cpu_client().Matmul(a, b, options));
    EXPECT_TRUE(SameBits(here.array, cpu.array)) << problem.ToString();
    EXPECT_TRUE(Matches(Read(here), ExpectedOf(problem))) << problem.ToString();
  }
}

TEST_P(ContractTest, DeterministicBitsIgnoreLayoutsSourcesAndLanes) {
  const Transport other_lane = GetParam().lane == Transport::kLocal
                                   ? Transport::kGrpc
                                   : Transport::kLocal;
  REMUL_ASSERT_OK_AND_ASSIGN(
      const Client other,
      Client::Connect(address(), {.transport = other_lane}));
  for (const Types& types : offered()) {
    if (types.a == DType::kI8 || types.b == DType::kF8E5M2) continue;
    for (const Shapes& shapes :
         {Mnk(1, 19, 403), Mnk(33, 1, 131), Mnk(48, 32, 64), Mnk(67, 35, 131),
          Shapes{{2, 3, 5, 67}, {67, 9}}}) {
      if (!TakesTurn()) continue;
      const Problem problem = RandomProblem(types, shapes, RandomRecipe());
      SCOPED_TRACE(problem.ToString());
      MatmulOptions options = OptionsOf(problem, 1);
      options.deterministic = true;
      REMUL_ASSERT_OK_AND_ASSIGN(
          const MatmulResult first,
          other.Matmul(Input(problem.a, types.a), Input(problem.b, types.b),
                       options));
      const Values expected = Read(first);
      ASSERT_TRUE(Matches(expected, ExpectedOf(problem)));
      for (int trial = 0; trial < 5; ++trial) {
        const OutputOptions output = AnyOutput(expected.shape, types.d);
        options = OptionsOf(problem);
        options.deterministic = true;
        options.out = output.out;
        options.keep = output.keep;
        options.device = Draw(2);
        const Operand a = AnyInput(problem.a, types.a);
        ASSERT_TRUE(SameValues(
            Multiply(a, AnyInput(problem.b, types.b), options), expected))
            << "trial " << trial;
      }
      ReleaseArrays();
    }
  }
}

TEST_P(ContractTest, DeterministicBitsOfALargeProductIgnoreItsSources) {
  if (GetParam().tiny) GTEST_SKIP() << "every product is cut on this rig";
  // Large enough that operands on the host would otherwise arrive in panels.
  const DType type =
      GetParam().lane == Transport::kLocal ? DType::kF32 : DType::kBF16;
  const Problem problem =
      RandomProblem({type, type, DType::kF32}, Mnk(601, 523, 4099));
  std::optional<Values> first;
  for (const Home home : {Home::kStored, Home::kShared}) {
    const Order order = first ? Order::kColumns : Order::kRows;
    const Values d = Multiply(Input(problem.a, type, order, home),
                              Input(problem.b, type, order, home),
                              {.alpha = problem.alpha,
                               .out_dtype = DType::kF32,
                               .keep = !first,
                               .deterministic = true});
    EXPECT_TRUE(first ? SameValues(d, *first)
                      : Matches(d, ExpectedOf(problem)));
    first = d;
  }
}

TEST_P(ContractTest, DeterministicGradientsIgnoreLayoutsAndSources) {
  for (const DType type : {DType::kF32, DType::kF16, DType::kC64}) {
    const Values a = RandomValues(type, {3, 33, 35}, random());
    const Values b = RandomValues(type, {35, 67}, random());
    const Values grad = RandomValues(type, {3, 33, 67}, random());
    REMUL_ASSERT_OK_AND_ASSIGN(
        const BackwardResult first,
        client().MatmulBackward(Input(a, type), Input(b, type),
                                Input(grad, type), {.deterministic = true}));
    for (int trial = 0; trial < 5; ++trial) {
      const Operand operands[] = {AnyInput(a, type), AnyInput(b, type),
                                  AnyInput(grad, type)};
      REMUL_ASSERT_OK_AND_ASSIGN(
          const BackwardResult again,
          client().MatmulBackward(operands[0], operands[1], operands[2],
                                  {.deterministic = true}));
      EXPECT_TRUE(SameBits(again.da.array, first.da.array)) << DTypeName(type);
      EXPECT_TRUE(SameBits(again.db.array, first.db.array)) << DTypeName(type);
    }
  }
}

TEST_P(ContractTest, DeterministicBitsIgnoreNeighboursAndLoad) {
  constexpr DType kType = DType::kF32;
  const Problem problem = RandomProblem({kType, kType, kType}, Mnk(1, 72, 515));
  const Operand a = Input(problem.a, kType);
  const Operand b = Input(problem.b, kType, Order::kRows, Home::kStored);
  const MatmulOptions options{.deterministic = true};
  REMUL_ASSERT_OK_AND_ASSIGN(const MatmulResult alone,
                             client().Matmul(a, b, options));

  // In a list of its like, and among calls that it could merge with.
  REMUL_ASSERT_OK_AND_ASSIGN(const auto list, client().MatmulMany(std::vector(
                                                  20, Product{a, b, options})));
  for (const MatmulResult& result : list)
    EXPECT_TRUE(SameBits(result.array, alone.array));
  std::vector<Product> calls;
  while (calls.size() < 60)
    calls.push_back({a, b, {.deterministic = calls.size() % 3 != 0}});
  const auto check_calls = [&] {
    const auto results = RunAtOnce(calls);
    for (size_t i = 0; i < calls.size(); ++i) {
      REMUL_ASSERT_OK(results[i]);
      EXPECT_TRUE(!calls[i].options.deterministic ||
                  SameBits(results[i]->array, alone.array))
          << "call " << i;
    }
  };
  check_calls();

  const Operand tall = Input(RandomValues(kType, {150, 515}, random()), kType);
  const std::jthread load([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) REMUL_ASSERT_OK(client().Matmul(tall, b));
  });
  for (int i = 0; i < 20; ++i) {
    REMUL_ASSERT_OK_AND_ASSIGN(const MatmulResult loaded,
                               client().Matmul(a, b, options));
    EXPECT_TRUE(SameBits(loaded.array, alone.array));
  }
}

MATCHER(IsToken, "has from 1 to 15 bytes") {
  return !arg.empty() && arg.size() <= 15;
}

TEST_P(ContractTest, APinnedAlgorithmIsUsedAgain) {
  for (const Types& types : offered()) {
    const Problem problem = RandomProblem(
        types,
        TakesTurn() ? Mnk(65, 71, 131) : Shapes{{3, 16, 32}, {3, 32, 16}},
        RandomRecipe());
    SCOPED_TRACE(problem.ToString());
    const Operand a = AnyInput(problem.a, types.a);
    const Operand b = AnyInput(problem.b, types.b);
    MatmulOptions options = OptionsOf(problem);
    REMUL_ASSERT_OK_AND_ASSIGN(const MatmulResult first,
                               client().Matmul(a, b, options));
    EXPECT_THAT(first.algorithm, IsToken());
    options.algorithm = first.algorithm;
    REMUL_ASSERT_OK_AND_ASSIGN(const MatmulResult pinned,
                               client().Matmul(a, b, options));
    EXPECT_EQ(pinned.algorithm, first.algorithm);
    EXPECT_TRUE(Matches(Read(pinned), ExpectedOf(problem)));
    ReleaseArrays();
  }
}

TEST_P(ContractTest, APinnedProductIsNeverMerged) {
  const Operand a =
      Input(RandomValues(DType::kF32, {2, 67}, random()), DType::kF32);
  const Operand b = Input(RandomValues(DType::kF32, {67, 72}, random()),
                          DType::kF32, Order::kRows, Home::kStored);
  REMUL_ASSERT_OK_AND_ASSIGN(const MatmulResult first, client().Matmul(a, b));
  for (const auto& result : RunAtOnce(
           std::vector(20, Product{a, b, {.algorithm = first.algorithm}}))) {
    REMUL_ASSERT_OK(result);
    EXPECT_EQ(result->report.merged, 1);
    EXPECT_EQ(result->algorithm, first.algorithm);
    EXPECT_TRUE(SameBits(result->array, first.array));
  }
}

TEST_P(ContractTest, EachGradientHasItsOwnToken) {
  constexpr DType kType = DType::kBF16;
  const Operand a = Input(RandomValues(kType, {65, 131}, random()), kType);
  const Operand b = Input(RandomValues(kType, {131, 9}, random()), kType);
  const Operand grad = Input(RandomValues(kType, {65, 9}, random()), kType);
  REMUL_ASSERT_OK_AND_ASSIGN(const BackwardResult first,
                             client().MatmulBackward(a, b, grad));
  EXPECT_THAT(first.da.algorithm, IsToken());
  EXPECT_THAT(first.db.algorithm, IsToken());
  REMUL_ASSERT_OK_AND_ASSIGN(
      const BackwardResult pinned,
      client().MatmulBackward(a, b, grad,
                              {.da = {.algorithm = first.da.algorithm},
                               .db = {.algorithm = first.db.algorithm}}));
  EXPECT_EQ(pinned.da.algorithm, first.da.algorithm);
  EXPECT_EQ(pinned.db.algorithm, first.db.algorithm);
}

TEST_P(ContractTest, ATokenThatTheServerNeverGaveIsRefused) {
  const Operand a = Input(Filled({16, 16}, 1), DType::kF16);
  REMUL_ASSERT_OK_AND_ASSIGN(const MatmulResult first, client().Matmul(a, a));
  std::vector<std::string> tokens = {"x",
                                     "-1",
                                     "no such token",
                                     std::string(15, 'f'),
                                     std::string(1000, '0'),
                                     first.algorithm + "!"};
  if (GetParam().kind != DeviceKind::kCpu)
    tokens.push_back(cpu_client().Matmul(a, a).value().algorithm);
  const auto refused = ::testing::AnyOf(
      FailsWith(absl::StatusCode::kInvalidArgument, "algorithm"),
      FailsWith(absl::StatusCode::kFailedPrecondition, "algorithm"));
  for (const std::string& token : tokens) {
    EXPECT_THAT(client().Matmul(a, a, {.algorithm = token}).status(), refused)
        << token;
    EXPECT_THAT(
        client().MatmulBackward(a, a, a, {.db = {.algorithm = token}}).status(),
        refused)
        << token;
  }
}

}  // namespace
}  // namespace remul
