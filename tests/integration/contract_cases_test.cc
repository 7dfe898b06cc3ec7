// The contract, on the inputs where GEMM libraries are known to go wrong.

#include <cmath>
#include <cstring>
#include <future>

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
  for (const DType type : kFloats) {
    for (const Home home : {Home::kPlain, Home::kStored}) {
      Values a = RandomValues(type, {67, 69}, random());
      a.data[3 * 69 + 68] = kNan;
      a.data[66 * 69 + 1] = HUGE_VAL;
      const Values b = RandomValues(type, {69, 65}, random());
      EXPECT_TRUE(Matches(Multiply(Input(a, type, Order::kRows, home),
                                   Input(b, type, Order::kRows, home)),
                          {a, b, type, type}));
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

TEST_P(ContractTest, F32KeepsAllItsBits) {
  Values identity = Filled({256, 256}, 0);
  for (size_t i = 0; i < 256; ++i) identity.data[i * 257] = 1;
  const Values b = Filled({256, 256}, 1 + 0x1p-12);
  EXPECT_EQ(Multiply(Input(identity, DType::kF32), Input(b, DType::kF32)).data,
            b.data);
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

TEST_P(ContractTest, HugeOperandPastTwoToThe31Elements) {
  if (GetParam().tiny || GetParam().kind == DeviceKind::kFake)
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
  for (const Dims& shape : {Dims{}, Dims{0}, Dims{131}, Dims{67, 69},
                            Dims{3, 0, 70}, Dims{2, 5, 77}, Dims{301, 999}}) {
    REMUL_ASSERT_OK_AND_ASSIGN(Array bits, Array::Create(DType::kF16, shape));
    for (int64_t i = 0; i < bits.elements(); ++i)
      bits.data<uint16_t>()[i] = random()();
    REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor stored, client().Put(bits));
    REMUL_ASSERT_OK_AND_ASSIGN(const Array back, stored.Read());
    ASSERT_EQ(back.shape(), shape);
    EXPECT_TRUE(
        std::equal(bits.data(), bits.data() + bits.bytes(), back.data()))
        << DimsToString(shape);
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
  for (const DType type : kFloats) {
    const Values shared_b = RandomValues(type, {67, 72}, random());
    const Operand stored = Input(shared_b, type, Order::kRows, Home::kStored);
    struct Call {
      Values a, b;
      Operand operand_a, operand_b;
      double alpha;
    };
    std::vector<Call> calls;
    for (int i = 0; i < 150; ++i) {
      const bool sends_b = i % 3 == 0;
      Values a = RandomValues(type, {sends_b ? 2 : 1 + i % 4, 67}, random());
      if (i % 7 == 0) a.data[0] = kNan;
      const Values b =
          sends_b ? RandomValues(type, {67, 5}, random()) : shared_b;
      calls.push_back(
          {a, b, Input(a, type, Order::kRows, static_cast<Home>(i % 2)),
           sends_b ? Input(b, type) : stored, i % 11 == 0 ? 2.0 : 1.0});
    }
    std::vector<std::future<absl::StatusOr<MatmulResult>>> results;
    results.reserve(calls.size());
    for (const Call& call : calls)
      results.push_back(client().Submit(call.operand_a, call.operand_b,
                                        {.alpha = call.alpha}));
    for (size_t i = 0; i < calls.size(); ++i) {
      const absl::StatusOr<MatmulResult> d = results[i].get();
      EXPECT_TRUE(
          d.ok() ? Matches(Read(d->array.view()),
                           {calls[i].a, calls[i].b, type, type, calls[i].alpha})
                 : ::testing::AssertionFailure() << d.status())
          << "call " << i;
    }
  }
}

}  // namespace
}  // namespace remul
