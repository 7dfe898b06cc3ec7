// The parts of the contract that only the protocol itself offers.

#include <cmath>

#include "absl/strings/substitute.h"
#include "tests/integration/contract_rig.h"
#include "tests/integration/wire_client.h"

namespace remul {
namespace {

using absl::Substitute;
using Stub = GrpcWire::Stub;

Values Output(const v1::ExecuteResponse& response, int op) {
  return ValuesOf(response.results(op).outputs(0));
}

Values Transposed(const Values& matrix) {
  Values result{{matrix.shape[1], matrix.shape[0]}, matrix.data};
  for (size_t i = 0; i < matrix.data.size(); ++i)
    result.data[i] =
        matrix
            .data[i % matrix.shape[0] * matrix.shape[1] + i / matrix.shape[0]];
  return result;
}

TEST_P(ContractTest, TransposeOptions) {
  const Values a = RandomValues(DType::kF32, {5, 7}, random());
  const Values b = RandomValues(DType::kF32, {7, 3}, random());
  GrpcWire wire(address());
  for (const int op_a : {0, 1, 2, 3}) {
    for (const int op_b : {1, 2}) {
      REMUL_ASSERT_OK_AND_ASSIGN(
          const auto response,
          wire.Execute(
              Substitute("ops { gemm { a { $0 } b { $1 } op_a: $2 op_b: $3 } }",
                         Inline(op_a >= 2 ? Transposed(a) : a),
                         Inline(op_b >= 2 ? Transposed(b) : b), op_a, op_b)));
      EXPECT_TRUE(
          Matches(Output(response, 0), {a, b, DType::kF32, DType::kF32}));
    }
  }
}

TEST_P(ContractTest, AnOutputIsReturnedStoredAndReadByLaterOps) {
  constexpr DType kType = DType::kF16;
  Values a = RandomValues(kType, {65, 70}, random());
  a.data[0] = HUGE_VAL;
  const Values b = RandomValues(kType, {70, 67}, random());
  const Values next = RandomValues(kType, {67, 9}, random());
  GrpcWire wire(address());
  REMUL_ASSERT_OK_AND_ASSIGN(
      const auto response,
      wire.Execute(Substitute(R"(
      ops { copy { source { $0 } } }
      ops { gemm { a { op_output { op: 0 } } b { $1 } d { inline_data: true store { name: 'middle' } } } }
      ops { gemm { a { op_output { op: 1 } } b { $2 } } })",
                              Inline(a, kType), Inline(b, kType),
                              Inline(next, kType))));
  EXPECT_FALSE(response.results(0).outputs(0).has_layout());
  const Values middle = Output(response, 1);
  EXPECT_TRUE(Matches(middle, {a, b, kType, kType}));
  EXPECT_TRUE(Matches(Output(response, 2), {middle, next, kType, kType}));
  EXPECT_EQ(wire.Read("tensor { name: 'middle' }").value_or(""),
            response.results(1).outputs(0).data());
  REMUL_ASSERT_OK(wire.Call(&Stub::DeleteTensor, "tensor { name: 'middle' }"));
}

TEST_P(ContractTest, AnyViewOfAStoredTensorCountsInItsElements) {
  const Values stored = RandomValues(DType::kF32, {66, 67}, random());
  const std::string bytes = ToBytes(stored, DType::kF32);
  GrpcWire wire(address());
  REMUL_ASSERT_OK(wire.Execute(Substitute(
      "ops { copy { source { $0 } output { store { name: 'viewed' } } } }",
      Inline(stored))));
  const auto below = [&](int64_t end) {
    return static_cast<int64_t>(random()() % end);
  };
  for (int trial = 0; trial < 60; ++trial) {
    const Dims shape = {1 + below(3), 1 + below(9), 1 + below(20)};
    const std::array<int64_t, 8> choices = {0, 1, 1, 2, 67, 67, 68, 5};
    const Dims strides = {below(2) * 67 * below(8), choices[below(8)],
                          choices[below(8)]};
    const int64_t offset = below(600);
    const Values a = server::ReadValues(
        DType::kF32, shape, strides,
        reinterpret_cast<const std::byte*>(bytes.data()) + offset * 4);
    const Values b = RandomValues(DType::kF32, {shape[2], 3}, random());
    const std::string view = Substitute(
        "layout { data_type: 1 shape: $0 strides: $1 offset: $2 } stored { "
        "name: 'viewed' }",
        DimsToString(shape), DimsToString(strides), offset);
    REMUL_ASSERT_OK_AND_ASSIGN(
        const auto response,
        wire.Execute(Substitute(
            "ops { copy { source { $0 } } } ops { gemm { a { $0 } b { $1 } } }",
            view, Inline(b))));
    EXPECT_EQ(Output(response, 0).data, a.data) << view;
    EXPECT_TRUE(Matches(Output(response, 1), {a, b, DType::kF32, DType::kF32}))
        << view;
  }
  REMUL_ASSERT_OK(wire.Call(&Stub::DeleteTensor, "tensor { name: 'viewed' }"));
}

TEST_P(ContractTest, ChunksMayStartAndEndAnywhereInARow) {
  const Values b = RandomValues(DType::kBF16, {67, 69}, random());
  const Values a = RandomValues(DType::kBF16, {3, 67}, random());
  const std::string bytes = ToBytes(b, DType::kBF16);
  GrpcWire wire(address());
  const GrpcWire::Lease lease(wire);
  REMUL_ASSERT_OK_AND_ASSIGN(
      const auto begun,
      wire.Call(
          &Stub::BeginUpload,
          Substitute("layout { data_type: 4 shape: [67, 69] } lease: '$0'",
                     lease.id())));
  const std::vector<size_t> cuts = {0,    2,    100,  138,         414,
                                    1000, 1010, 9000, bytes.size()};
  for (size_t i = cuts.size() - 1; i > 0; --i) {
    REMUL_ASSERT_OK(
        wire.Write(begun.upload(), cuts[i - 1],
                   bytes.substr(cuts[i - 1], cuts[i] - cuts[i - 1])));
  }
  REMUL_ASSERT_OK_AND_ASSIGN(
      const auto finished,
      wire.Call(&Stub::FinishUpload,
                Substitute("upload: '$0'", begun.upload())));
  const std::string key =
      Substitute("handle: '$0'", finished.tensor().handle());
  for (size_t i = 0; i + 2 < cuts.size(); ++i) {
    const size_t length = cuts[i + 2] - cuts[i];
    EXPECT_EQ(wire.Read(Substitute("tensor { $0 } offset: $1 length: $2", key,
                                   cuts[i], length))
                  .value_or(""),
              bytes.substr(cuts[i], length));
  }
  REMUL_ASSERT_OK_AND_ASSIGN(
      const auto response,
      wire.Execute(Substitute("ops { gemm { a { $0 } b { stored { $1 } } } }",
                              Inline(a, DType::kBF16), key)));
  EXPECT_TRUE(Matches(Output(response, 0), {a, b, DType::kBF16, DType::kBF16}));
}

}  // namespace
}  // namespace remul
