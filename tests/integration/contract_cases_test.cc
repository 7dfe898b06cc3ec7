// The contract, on the inputs where GEMM libraries are known to go wrong.

#include <cmath>
#include <cstring>

#include "tests/integration/contract_rig.h"

namespace remul {
namespace {

const double kNan = std::nan("");
constexpr DType kFloats[] = {DType::kF32, DType::kF64, DType::kF16,
                             DType::kBF16};

TEST_P(ContractTest, NoInnerSizeGivesZeros) {
  const Values d = Multiply(
      Input(Filled({3, 0}, 1), DType::kF32),
      Input(Filled({0, 4}, 1), DType::kF32),
      {.out =
           Place(Filled({3, 4}, kNan), DType::kF32, Order::kRows, true).view});
  EXPECT_EQ(d.data, std::vector(12, 0.0));
}

TEST_P(ContractTest, NoInnerSizeGivesRowsOfBias) {
  EXPECT_TRUE(
      SameValues(Multiply(Input(Filled({3, 0}, 1), DType::kF32),
                          Input(Filled({0, 4}, 1), DType::kF32),
                          {.bias = Input({{4}, {1, -2, 3, 4}}, DType::kF32)}),
                 {{3, 4}, {1, -2, 3, 4, 1, -2, 3, 4, 1, -2, 3, 4}}));
}

TEST_P(ContractTest, NoRowsOrNoBatchGiveAnEmptyResult) {
  const Operand b = Input(Filled({5, 2}, 1), DType::kF32);
  EXPECT_EQ(Multiply(Input(Filled({0, 5}, 1), DType::kF32), b).shape,
            (Dims{0, 2}));
  EXPECT_EQ(Multiply(Input(Filled({0, 3, 5}, 1), DType::kF32), b).shape,
            (Dims{0, 3, 2}));
}

TEST_P(ContractTest, AZeroFactorHidesItsOperands) {
  for (const DType type : kFloats) {
    for (const int64_t n : {1, 16, 100}) {
      const Operand ones = Input(Filled({n, n}, 1), type);
      const Operand nans = Input(Filled({n, n}, kNan), type);
      const MutableView out =
          Place(Filled({n, n}, kNan), type, Order::kRows, true).view;
      EXPECT_EQ(Multiply(ones, ones, {.beta = 0, .c = out, .out = out}).data,
                std::vector<double>(n * n, n));
      EXPECT_EQ(Multiply(nans, ones, {.alpha = 0, .beta = 3, .c = ones}).data,
                std::vector(n * n, 3.0));
      EXPECT_EQ(Multiply(nans, nans, {.alpha = 0, .beta = 0, .c = nans}).data,
                std::vector(n * n, 0.0));
    }
  }
}

TEST_P(ContractTest, NanAndInfinityStayInTheirRow) {
  for (const Types& types : offered()) {
    if (types.a == DType::kI8 || IsComplex(types.a)) continue;
    for (const Home home : {Home::kPlain, Home::kStored}) {
      Problem problem = RandomProblem(types, Mnk(67, 65, 69));
      problem.a.data[3 * 69 + 68] = kNan;
      if (types.a != DType::kF8E4M3) problem.a.data[66 * 69 + 1] = HUGE_VAL;
      EXPECT_TRUE(
          Matches(Multiply(Input(problem.a, types.a, Order::kRows, home),
                           Input(problem.b, types.b, Order::kRows, home),
                           OptionsOf(problem)),
                  ExpectedOf(problem)))
          << problem.ToString();
    }
  }
}

TEST_P(ContractTest, NanPassesThroughEveryActivation) {
  for (const Types& types : offered()) {
    if (IsComplex(types.d) || types.d == DType::kI32) continue;
    for (const Activation activation :
         {Activation::kRelu, Activation::kGelu, Activation::kSilu}) {
      for (const bool bias : {false, true}) {
        if (!TakesTurn()) continue;
        const bool integers = types.a == DType::kI8;
        Problem problem =
            RandomProblem(types, Mnk(16, 32, 48),
                          {false, bias, activation,
                           integers ? Scales::kRows : Scales::kNone});
        (integers ? *problem.scale_a : problem.a).data[3] = kNan;
        if (bias) problem.bias->data[5] = kNan;
        EXPECT_TRUE(Matches(Multiply(problem), ExpectedOf(problem)))
            << problem.ToString();
      }
    }
  }
}

// Infinity times the zeros that pad one product must not pad the next.
TEST_P(ContractTest, AKeptInfinityStaysInfinite) {
  for (const DType type : kFloats) {
    for (const int64_t n : {1, 67}) {
      const Operand ones =
          Input(Filled({n, n}, 1), type, Order::kRows, Home::kStored);
      for (const Order order : {Order::kRows, Order::kColumns}) {
        REMUL_ASSERT_OK_AND_ASSIGN(
            const MatmulResult first,
            client().Matmul(Input(Filled({n, n}, HUGE_VAL), type, order), ones,
                            {.keep = true}));
        EXPECT_EQ(Multiply(*first.kept, ones).data,
                  std::vector(n * n, HUGE_VAL));
        EXPECT_EQ(Multiply(ones, *first.kept).data,
                  std::vector(n * n, HUGE_VAL));
      }
    }
  }
}

TEST_P(ContractTest, AChainedInfinityStaysInfinite) {
  for (const DType type : kFloats) {
    for (const int64_t n : {1, 67}) {
      const Operand ones =
          Input(Filled({n, n}, 1), type, Order::kRows, Home::kStored);
      Chain chain;
      const ChainValue first =
          chain.Matmul(Input(Filled({n, n}, HUGE_VAL), type), ones);
      const ChainValue left = chain.Matmul(first, ones);
      const ChainValue right = chain.Matmul(ones, first);
      REMUL_ASSERT_OK_AND_ASSIGN(const ChainResult result, client().Run(chain));
      EXPECT_TRUE(SameValues(Read(result[left]), Filled({n, n}, HUGE_VAL)));
      EXPECT_TRUE(SameValues(Read(result[right]), Filled({n, n}, HUGE_VAL)));
    }
  }
}

// A product of h with itself sums the squares of whatever pads it.
TEST_P(ContractTest, AnEpilogueLeavesThePaddingOfItsResultZero) {
  for (const Types& types : offered()) {
    if (types.d == DType::kI32 || types.b == DType::kF8E5M2) continue;
    for (const int64_t k : {0, 35}) {
      if (!TakesTurn()) continue;
      const Problem problem =
          RandomProblem(types, Mnk(67, 69, k),
                        {Draw(3) == 0, true, static_cast<Activation>(Draw(4)),
                         static_cast<Scales>(Draw(5))});
      SCOPED_TRACE(problem.ToString());
      MatmulOptions options = OptionsOf(problem);
      options.keep = true;
      Chain chain;
      const ChainValue h = chain.Matmul(Input(problem.a, types.a),
                                        AnyInput(problem.b, types.b), options);
      const ChainValue outer = chain.Matmul(h, h.Transposed());
      const ChainValue inner = chain.Matmul(h.Transposed(), h);
      REMUL_ASSERT_OK_AND_ASSIGN(const ChainResult result, client().Run(chain));
      const Values x = Read(result[h]);
      ASSERT_TRUE(Matches(x, ExpectedOf(problem)));
      const Values t = server::Transposed(x);
      const DType squares = DefaultOutputOf(types.d);
      EXPECT_TRUE(Matches(Read(result[outer]), {x, t, types.d, squares}));
      EXPECT_TRUE(Matches(Read(result[inner]), {t, x, types.d, squares}));
      const RemoteTensor& kept = *result[h].kept;
      EXPECT_TRUE(
          Matches(Multiply(kept.Transposed(), kept), {t, x, types.d, squares}));
      ReleaseArrays();
    }
  }
}

TEST_P(ContractTest, F32KeepsAllItsBitsUnlessTf32IsAskedFor) {
  Values identity = Filled({256, 256}, 0);
  for (size_t i = 0; i < 256; ++i) identity.data[i * 257] = 1;
  const Values b = Filled({256, 256}, 1 + 0x1p-12);
  for (const DType type : {DType::kF32, DType::kC64}) {
    const Operand left = Input(identity, type);
    const Operand right = Input(b, type);
    // First, so that its plan is there to be mistaken for the other's.
    EXPECT_THAT(
        Multiply(left, right, {.precision = Precision::kTf32}).data,
        ::testing::AllOf(::testing::SizeIs(b.data.size()),
                         ::testing::Each(::testing::AnyOf(1, b.data[0]))));
    EXPECT_EQ(Multiply(left, right).data, b.data);
  }
}

TEST_P(ContractTest, Tf32KeepsTenBitsOfEachOperand) {
  for (const DType type : {DType::kF32, DType::kC64}) {
    for (const Shapes& shapes : {Mnk(1, 1, 1), Mnk(64, 80, 96), Mnk(65, 71, 67),
                                 Shapes{{3, 33, 2}, {2, 17}}}) {
      Problem problem =
          RandomProblem({type, type, type}, shapes, RandomRecipe());
      problem.precision = Precision::kTf32;
      EXPECT_TRUE(Matches(Multiply(problem), ExpectedOf(problem)))
          << problem.ToString();
    }
  }
}

TEST_P(ContractTest, F16SumsInF32) {
  for (const int64_t m : {1, 16}) {
    const Operand ones = Input(Filled({8192, m}, 1), DType::kF16);
    EXPECT_EQ(Multiply(Input(Filled({m, 8192}, 1), DType::kF16), ones).data,
              std::vector(m * m, 8192.0));
    Values a = Filled({m, 8192}, 100);
    for (size_t i = 0; i < a.data.size(); ++i)
      a.data[i] *= i % 8192 < 4096 ? 1 : -1;
    EXPECT_EQ(Multiply(Input(a, DType::kF16), ones).data,
              std::vector(m * m, 0.0));
  }
}

TEST_P(ContractTest, CIsAddedBeforeTheResultIsRounded) {
  // The product alone is past the largest f16.
  const Operand a = Input(Filled({64, 64}, 32), DType::kF16);
  EXPECT_EQ(
      Multiply(a, a, {.c = Input(Filled({64, 64}, -65504), DType::kF16)}).data,
      std::vector(4096, 32.0));
}

TEST_P(ContractTest, BiasAndScalesApplyBeforeTheResultIsRounded) {
  // 65536 is past the largest f16.
  const Operand a = Input(Filled({64, 64}, 32), DType::kF16);
  EXPECT_EQ(Multiply(a, a,
                     {.bias = Input(Filled({64}, -65504), DType::kF16),
                      .activation = Activation::kRelu})
                .data,
            std::vector(4096, 32.0));
  EXPECT_EQ(
      Multiply(a, a, {.scale_b = Input(Filled({64}, 0.25), DType::kF32)}).data,
      std::vector(4096, 16384.0));
  // As an f16 this bias would be 1, and 2049 rounds down.
  EXPECT_EQ(Multiply(a, Input(Filled({64, 64}, 1), DType::kF16),
                     {.bias = Input(Filled({64}, 1 + 0x1p-11), DType::kF32)})
                .data,
            std::vector(4096, 2050.0));
}

TEST_P(ContractTest, Int8SumsInInt32) {
  REMUL_ASSERT_OK_AND_ASSIGN(
      const MatmulResult d,
      client().Matmul(Input(Filled({1, 5}, 127), DType::kI8),
                      Input(Filled({5, 3}, 127), DType::kI8)));
  EXPECT_EQ(d.array.dtype(), DType::kI32);
  EXPECT_TRUE(SameValues(Read(d), Filled({1, 3}, 80645)));
}

TEST_P(ContractTest, Int8IsExactUpToItsLongestSumAndRefusedPastIt) {
  constexpr int64_t kLongest = 131071;
  Values b = Filled({kLongest, 2}, -128);
  for (int64_t i = 0; i < kLongest; ++i) b.data[2 * i + 1] = 127;
  Values a = Filled({1, kLongest}, -128);
  a.data[0] = 1;
  EXPECT_TRUE(SameValues(
      Multiply(Input(a, DType::kI8), Input(b, DType::kI8)),
      {{1, 2}, {131070.0 * 128 * 128 - 128, -131070.0 * 128 * 127 + 127}}));
  for (const DType output : {DType::kI32, DType::kF32}) {
    EXPECT_THAT(client().Matmul(Input(Filled({1, kLongest + 1}, 1), DType::kI8),
                                Input(Filled({kLongest + 1, 1}, 1), DType::kI8),
                                {.out_dtype = output}),
                FailsWith(absl::StatusCode::kInvalidArgument, "131072"));
  }
}

TEST_P(ContractTest, Int8RoundsHalfToEvenAndSaturates) {
  // The sums are 1, 3, 5 and 1000, and their negatives.
  EXPECT_TRUE(SameValues(
      Multiply(Input({{2, 2}, {1, 10, -1, -10}}, DType::kI8),
               Input({{2, 4}, {1, 3, 5, 0, 0, 0, 0, 100}}, DType::kI8),
               {.scale_a = Input(Filled({}, 0.5), DType::kF32),
                .out_dtype = DType::kI8}),
      {{2, 4}, {0, 2, 2, 127, 0, -2, -2, -128}}));
}

TEST_P(ContractTest, EightBitTypesAtAnOddSizeInAllFourLayouts) {
  for (const Types& types : offered()) {
    if (SizeOf(types.a) != 1) continue;
    const Problem problem =
        RandomProblem(types, Mnk(33, 17, 35), {.exact = true});
    const Values expected = Evaluate(ExpectedOf(problem));
    for (const Order order_a : {Order::kRows, Order::kColumns}) {
      for (const Order order_b : {Order::kRows, Order::kColumns}) {
        EXPECT_TRUE(SameValues(
            Multiply(Input(problem.a, types.a, order_a),
                     Input(problem.b, types.b, order_b), OptionsOf(problem)),
            expected))
            << problem.ToString();
      }
    }
  }
}

TEST_P(ContractTest, EveryFiniteEightBitFloatKeepsItsValue) {
  for (const DType type : {DType::kF8E4M3, DType::kF8E5M2}) {
    Values all{{256, 1}};
    for (int code = 0; code < 256; ++code) {
      const auto byte = static_cast<std::byte>(code);
      const double value = server::Decode(type, &byte);
      all.data.push_back(std::isfinite(value) ? value : 0);
    }
    const Operand one = Input(Filled({1, 1}, 1), type);
    EXPECT_TRUE(SameValues(Multiply(Input(all, type), one), all));
    all.shape = {1, 256};
    EXPECT_TRUE(SameValues(Multiply(one, Input(all, type)), all));
  }
}

TEST_P(ContractTest, BiasRunsAlongColumnsAndIsNotScaled) {
  for (const DType type : kFloats) {
    const Operand a = Input({{2, 2}, {1, 2, 3, 4}}, type);
    for (const Order order : {Order::kRows, Order::kColumns}) {
      EXPECT_TRUE(SameValues(
          Multiply(
              a, a,
              {.alpha = 2,
               .bias = Input({{2}, {100, 200}}, type),
               .out = Place(Filled({2, 2}, kNan), type, order, true).view}),
          {{2, 2}, {114, 220, 130, 244}}));
    }
  }
}

TEST_P(ContractTest, ConjugateTransposeDiffersFromTranspose) {
  constexpr Transpose kOps[] = {Transpose::kNone, Transpose::kTranspose,
                                Transpose::kConjugate};
  for (const DType type : {DType::kC64, DType::kC128}) {
    const Operand z = Input({{1, 1}, {1}, {2}}, type);
    EXPECT_TRUE(SameValues(Multiply(z, z, {.op_a = Transpose::kTranspose}),
                           {{1, 1}, {-3}, {4}}));
    EXPECT_TRUE(SameValues(Multiply(z, z, {.op_a = Transpose::kConjugate}),
                           {{1, 1}, {5}, {0}}));
    for (int choice = 0; choice < 3 * 3 * 4; ++choice) {
      const Values a = RandomValues(type, {9, 7}, random());
      const Values b = RandomValues(type, {7, 5}, random());
      const Transpose op_a = kOps[choice % 3];
      const Transpose op_b = kOps[choice / 3 % 3];
      const auto home = static_cast<Home>(Draw(3));
      EXPECT_TRUE(
          Matches(Multiply(Input(Apply(op_a, a), type,
                                 static_cast<Order>(choice / 9 % 2), home),
                           Input(Apply(op_b, b), type,
                                 static_cast<Order>(choice / 18), home),
                           {.op_a = op_a, .op_b = op_b}),
                  {a, b, type, type}))
          << "choice " << choice;
    }
  }
}

TEST_P(ContractTest, StrideZeroRepeatsAnElement) {
  const Values row = RandomValues(DType::kF32, {1, 70}, random());
  const Values b = RandomValues(DType::kF32, {70, 9}, random());
  Values a{{5, 70}, {}};
  for (int i = 0; i < 5; ++i)
    a.data.insert(a.data.end(), row.data.begin(), row.data.end());
  const View repeated(
      Place(row, DType::kF32, Order::kRows, true).view.data<float>(), {5, 70},
      {0, 1});
  EXPECT_TRUE(Matches(Multiply(repeated, Input(b, DType::kF32)),
                      {a, b, DType::kF32, DType::kF32}));
}

TEST_P(ContractTest, SeventyThousandTinyProducts) {
  for (const DType type : {DType::kF32, DType::kBF16}) {
    if (GetParam().tiny && type == DType::kF32) continue;  // It would not fit.
    const Values a = RandomValues(type, {70000, 2, 2}, random());
    const Values b = RandomValues(type, {70000, 2, 2}, random());
    EXPECT_TRUE(
        Matches(Multiply(Input(a, type), Input(b, type)), {a, b, type, type}));
  }
}

// For these, cuBLASLt first suggests algorithms that lose the smaller part.
TEST_P(ContractTest, HugeComplexProductsKeepTheirSmallerPart) {
  if (GetParam().tiny || GetParam().kind != DeviceKind::kCuda)
    GTEST_SKIP() << "needs a GPU, and whole steps";
  constexpr int64_t kSide = 2048;
  constexpr int64_t kDepth = 1024;
  Values a = Filled({kSide, kDepth}, 1);
  Values b = Filled({kDepth, kSide}, 1);
  a.imag.assign(a.data.size(), 0x1p-60);
  b.imag.assign(b.data.size(), 0);
  const DType type =
      GetParam().lane == Transport::kLocal ? DType::kC64 : DType::kC128;
  const Values d = Multiply(Input(a, type, Order::kRows, Home::kStored),
                            Input(b, type, Order::kRows, Home::kStored));
  EXPECT_EQ(std::ranges::count(d.data, kDepth), kSide * kSide);
  EXPECT_EQ(std::ranges::count(d.imag, kDepth * 0x1p-60), kSide * kSide);
}

TEST_P(ContractTest, HugeOperandPastTwoToThe31Elements) {
  if (GetParam().tiny || GetParam().kind == DeviceKind::kFake ||
      GetParam().kind == DeviceKind::kLimited)
    GTEST_SKIP() << "would take minutes";
  constexpr int64_t kRows = (int64_t{1} << 21) + 3;
  constexpr int64_t kDepth = 1024;
  constexpr int64_t kPeriod = 1021;
  const Values pattern =
      RandomValues(DType::kBF16, {kPeriod, kDepth}, random());
  const Values last = RandomValues(DType::kBF16, {2, kDepth}, random());
  const Values b = RandomValues(DType::kBF16, {kDepth, 2}, random());
  REMUL_ASSERT_OK_AND_ASSIGN(Array a,
                             client().Empty(DType::kBF16, {kRows, kDepth}));
  const MutableView rows = Place(pattern, DType::kBF16).view;
  for (int64_t row = 0; row < kRows; row += kPeriod) {
    std::memcpy(a.view().Slice(0, row, {}).data(), rows.data(),
                std::min(kPeriod, kRows - row) * kDepth * 2);
  }
  server::WriteValues(last, DType::kBF16, {}, a.view().Slice(0, -2, {}).data());

  // Over gRPC it is stored whole; from a region it passes through in tiles.
  REMUL_ASSERT_OK_AND_ASSIGN(
      const MatmulResult d,
      client().Matmul(a, Input(b, DType::kBF16), {.out_dtype = DType::kF32}));
  EXPECT_TRUE(Matches(Read(d.array.view().Slice(0, -2, {})),
                      {last, b, DType::kBF16, DType::kF32}));
  for (int64_t row = 0; row + kPeriod < kRows - 2; row += 50 * kPeriod) {
    ASSERT_TRUE(Matches(Read(d.array.view().Slice(0, row, row + kPeriod)),
                        {pattern, b, DType::kBF16, DType::kF32}))
        << "from row " << row;
  }
}

TEST_P(ContractTest, StoredTensorsComeBackBitForBit) {
  for (const DType type : kAllDTypes) {
    for (const Dims& shape :
         {Dims{}, Dims{0}, Dims{131}, Dims{67, 69}, Dims{3, 0, 70},
          Dims{2, 5, 77}, Dims{301, 1998 / SizeOf(type)}}) {
      REMUL_ASSERT_OK_AND_ASSIGN(Array bits, Array::Create(type, shape));
      const Values bytes = RandomValues(DType::kI8, {bits.bytes()}, random());
      server::WriteValues(bytes, DType::kI8, {}, bits.data());
      REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor stored, client().Put(bits));
      REMUL_ASSERT_OK_AND_ASSIGN(const Array back, stored.Read());
      ASSERT_EQ(back.shape(), shape);
      EXPECT_TRUE(
          std::equal(bits.data(), bits.data() + bits.bytes(), back.data()))
          << DTypeName(type) << DimsToString(shape);
    }
  }
}

TEST_P(ContractTest, AStoredTensorIsCopiedToTheDeviceThatNeedsIt) {
  const Values a = RandomValues(DType::kF16, {9, 67}, random());
  const Values b = RandomValues(DType::kF16, {67, 131}, random());
  REMUL_ASSERT_OK_AND_ASSIGN(
      const RemoteTensor stored,
      client().Put(Input(b, DType::kF16), {.device = 1}));
  for (const auto device :
       {std::optional<int>(), std::optional(0), std::optional(0)}) {
    REMUL_ASSERT_OK_AND_ASSIGN(
        const MatmulResult d,
        client().Matmul(Input(a, DType::kF16), stored, {.device = device}));
    EXPECT_EQ(d.report.device, device.value_or(1));
    EXPECT_TRUE(
        Matches(Read(d.array.view()), {a, b, DType::kF16, DType::kF16}));
  }
}

TEST_P(ContractTest, AppendedRowsReachNewGenerationsAlone) {
  constexpr DType kType = DType::kBF16;
  Values all = RandomValues(kType, {65, 67}, random());
  REMUL_ASSERT_OK_AND_ASSIGN(
      const RemoteTensor named,
      client().Put(Input(all, kType), {.name = "grows"}));
  std::vector<std::pair<Values, RemoteTensor>> generations;
  for (const int64_t count : {3, 1, 0, 2, 40, 5}) {
    generations.emplace_back(all, named.Snapshot().value());
    // Were it read as padding, this would spoil the sums of older generations.
    Values rows = RandomValues(kType, {count, 67}, random());
    if (count == 1) rows.data[5] = HUGE_VAL;
    REMUL_ASSERT_OK(client().Append("grows", Input(rows, kType)));
    all.shape[0] += count;
    all.data.insert(all.data.end(), rows.data.begin(), rows.data.end());
  }
  generations.emplace_back(all, named);
  for (const auto& [values, tensor] : generations) {
    const Values left = RandomValues(kType, {4, values.shape[0]}, random());
    const Values right = RandomValues(kType, {67, 4}, random());
    EXPECT_TRUE(Matches(Multiply(Input(left, kType), tensor),
                        {left, values, kType, kType}));
    EXPECT_TRUE(Matches(Multiply(tensor, Input(right, kType)),
                        {values, right, kType, kType}));
  }
  REMUL_ASSERT_OK(named.Delete());
}

// Whichever of them the server merges, each gets its own result.
TEST_P(ContractTest, ManySmallCallsInFlight) {
  for (const Types& types : offered()) {
    if (!TakesTurn()) continue;
    const Values shared_b = RandomValues(types.b, {67, 72}, random());
    const Operand stored =
        Input(shared_b, types.b, Order::kRows, Home::kStored);
    // Most calls are one layer's, with its stored bias and scales.
    const Problem layer = RandomProblem(
        types, Mnk(1, 72, 67),
        {.bias = Draw(2) == 0,
         .activation = static_cast<Activation>(Draw(4)),
         .scales = Draw(2) == 0 ? Scales::kColumns : Scales::kNone});
    MatmulOptions layer_options = OptionsOf(layer);
    for (std::optional<Operand>* tensor :
         {&layer_options.bias, &layer_options.scale_b}) {
      if (*tensor) *tensor = client().Put(**tensor).value();
    }
    std::vector<Problem> problems;
    std::vector<Product> products;
    for (int i = 0; i < 100; ++i) {
      const bool sends_b = i % 3 == 0;
      const bool own_options = sends_b || i % 4 == 0;
      Problem& problem = problems.emplace_back(
          own_options ? RandomProblem(types, Mnk(2, sends_b ? 5 : 72, 67),
                                      i % 2 == 0 ? RandomRecipe() : Recipe())
                      : layer);
      if (!own_options)
        problem.a = RandomValues(types.a, {i % 4, 67}, random());
      if (!sends_b) problem.b = shared_b;
      if (i % 7 == 0 && types.a != DType::kI8 && !IsComplex(types.a))
        problem.a.data[0] = kNan;
      if (i % 5 == 0 && types.a == DType::kF32)
        problem.precision = Precision::kTf32;
      MatmulOptions options =
          own_options ? OptionsOf(problem, 2) : layer_options;
      options.precision = problem.precision;
      products.push_back(
          {Input(problem.a, types.a, Order::kRows, static_cast<Home>(i % 2)),
           sends_b ? Input(problem.b, types.b) : stored, options});
    }
    const auto results = RunAtOnce(products);
    for (size_t i = 0; i < problems.size(); ++i) {
      REMUL_ASSERT_OK(results[i]);
      ASSERT_TRUE(Matches(Read(*results[i]), ExpectedOf(problems[i])))
          << "call " << i << ": " << problems[i].ToString();
    }
    ReleaseArrays();
  }
}

}  // namespace
}  // namespace remul
