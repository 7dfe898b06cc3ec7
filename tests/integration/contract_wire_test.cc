// The parts of the contract that only the protocol itself offers.

#include <cmath>

#include "absl/strings/substitute.h"
#include "tests/integration/contract_rig.h"
#include "tests/integration/wire_client.h"

namespace remul {
namespace {

using absl::Substitute;
using server::Transposed;
using Stub = GrpcWire::Stub;

Values Output(const v1::ExecuteResponse& response, int op) {
  return ValuesOf(response.results(op).outputs(0));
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

TEST_P(ContractTest, TheDefaultOutputTypeIsWideEnough) {
  GrpcWire wire(address());
  for (const auto& [input, output] :
       {std::pair(DType::kI8, v1::DATA_TYPE_I32),
        std::pair(DType::kF8E4M3, v1::DATA_TYPE_F32),
        std::pair(DType::kF8E5M2, v1::DATA_TYPE_F32),
        std::pair(DType::kC64, v1::DATA_TYPE_C64)}) {
    REMUL_ASSERT_OK_AND_ASSIGN(
        const auto response,
        wire.Execute(Substitute("ops { gemm { a { $0 } b { $0 } } }",
                                Inline(Filled({1, 1}, 96), input))));
    EXPECT_EQ(response.results(0).outputs(0).layout().data_type(), output);
    EXPECT_TRUE(SameValues(Output(response, 0), Filled({1, 1}, 9216)));
  }
}

TEST_P(ContractTest, OutputsKeepTheirNumbersWantedOrNot) {
  GrpcWire wire(address());
  REMUL_ASSERT_OK_AND_ASSIGN(
      const auto response,
      wire.Execute(Substitute(R"(
      ops { gemm_backward { a { $0 } b { $1 } grad { $2 } db { output { inline_data: true } } } }
      ops { top_k { source { op_output { op: 0 output: 1 } } k: 2 } }
      ops { copy { source { op_output { op: 1 output: 1 } } } })",
                              Inline({{1, 1}, {2}}), Inline(Filled({1, 3}, 0)),
                              Inline({{1, 3}, {4, 3, 5}}))));
  ASSERT_EQ(response.results(0).outputs_size(), 2);
  ASSERT_EQ(response.results(1).outputs_size(), 2);
  EXPECT_FALSE(response.results(0).outputs(0).has_layout());
  EXPECT_TRUE(SameValues(ValuesOf(response.results(0).outputs(1)),
                         {{1, 3}, {8, 6, 10}}));
  EXPECT_TRUE(SameValues(Output(response, 1), {{1, 2}, {10, 8}}));
  EXPECT_FALSE(response.results(1).outputs(1).has_layout());
  EXPECT_EQ(response.results(2).outputs(0).layout().data_type(),
            v1::DATA_TYPE_I64);
  EXPECT_TRUE(SameValues(Output(response, 2), {{1, 2}, {2, 0}}));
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
