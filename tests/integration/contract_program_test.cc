// The contract of programs, in the protocol's own words. The clients' suites
// cover their lanes, so here the two lanes' rigs only share out the work.

#include <algorithm>
#include <future>
#include <limits>
#include <map>
#include <thread>

#include "absl/strings/str_format.h"
#include "tests/integration/contract_rig.h"
#include "tests/integration/program_model.h"
#include "tests/integration/wire_client.h"

namespace remul {
namespace {

using absl::StrFormat;
using Call = ProgramModel::Call;
using Response = absl::StatusOr<v1::ExecuteResponse>;

constexpr DType kFloats[] = {DType::kF32, DType::kF16, DType::kBF16};
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// A program that is stored on a rig's server.
class Stored {
 public:
  // Each constant is sent inline or stored first, by rows or by columns.
  Stored(ContractTest& test, const ProgramModel& model)
      : test_(test), model_(model), wire_(test.address()) {
    v1::ExecuteRequest request;
    v1::Program program = model.message();
    for (int i = 0; i < program.constants_size(); ++i) {
      v1::Tensor& constant = *program.mutable_constants(i);
      const Values& values = model.constants()[i];
      const bool by_columns = values.shape.size() == 2 && test.Draw(2) == 0;
      v1::Layout layout = constant.layout();
      constant = Tensor(by_columns ? server::Transposed(values) : values,
                        static_cast<DType>(layout.data_type()));
      if (test.Draw(2) == 0) {
        *request.add_ops()->mutable_copy()->mutable_source() = constant;
        constant.mutable_op_output()->set_op(request.ops_size() - 1);
      }
      if (by_columns) {
        layout.add_strides(1);
        layout.add_strides(values.shape[0]);
      }
      *constant.mutable_layout() = layout;
    }
    v1::PutProgram& put = *request.add_ops()->mutable_put_program();
    *put.mutable_program() = program;
    put.mutable_store()->set_name("program");
    const Response response = wire_.Execute(request);
    EXPECT_EQ(response.status(), absl::OkStatus());
    if (response.ok())
      signature_ = response->results().rbegin()->program().signature();
  }
  ~Stored() {
    EXPECT_TRUE(
        wire_.Call(&GrpcWire::Stub::DeleteTensor, "tensor { name: 'program' }")
            .ok());
  }

  Response Run(const Call& call, int device = 0) {
    return wire_.Execute(Request(call, device));
  }

  std::vector<Response> RunAtOnce(const std::vector<Call>& calls) {
    std::vector<std::future<Response>> futures;
    const bool fake = test_.GetParam().kind == DeviceKind::kFake;
    // An answered call is counted for a moment longer.
    while (fake && wire_.Info().queued_bytes() > 0) std::this_thread::yield();
    test_.StallFakes(true);
    for (const Call& call : calls) {
      const int64_t queued = wire_.Info().queued_bytes();
      futures.push_back(
          std::async(std::launch::async, [&] { return Run(call); }));
      // Until it has been admitted, or refused.
      for (int tries = 0;
           fake && tries < 200 && wire_.Info().queued_bytes() <= queued;
           ++tries) {
        if (futures.back().wait_for(std::chrono::milliseconds(1)) ==
            std::future_status::ready)
          break;
      }
    }
    test_.StallFakes(false);
    std::vector<Response> responses;
    responses.reserve(futures.size());
    for (auto& future : futures) responses.push_back(future.get());
    return responses;
  }

  ::testing::AssertionResult Matches(const Call& call,
                                     const Response& response) const {
    if (!response.ok())
      return ::testing::AssertionFailure() << response.status();
    std::vector<Values> outputs;
    for (const auto& output : response->results(0).outputs())
      outputs.push_back(ValuesOf(output));
    return model_.Matches(call, outputs);
  }

 private:
  static v1::Tensor Tensor(const Values& values, DType dtype) {
    v1::Tensor tensor;
    tensor.mutable_layout()->set_data_type(static_cast<v1::DataType>(dtype));
    tensor.mutable_layout()->mutable_shape()->Add(values.shape.begin(),
                                                  values.shape.end());
    tensor.set_data(ToBytes(values, dtype));
    return tensor;
  }

  v1::ExecuteRequest Request(const Call& call, int device) const {
    v1::ExecuteRequest request;
    request.set_device(device);
    v1::RunProgram& run = *request.add_ops()->mutable_run_program();
    run.set_name("program");
    run.set_signature(signature_);
    run.mutable_lengths()->Add(call.lengths.begin(), call.lengths.end());
    for (size_t i = 0; i < call.inputs.size(); ++i)
      *run.add_inputs() = Tensor(call.inputs[i], model_.inputs()[i].dtype);
    return request;
  }

  ContractTest& test_;
  const ProgramModel& model_;
  GrpcWire wire_;
  uint64_t signature_ = 0;
};

// Only a fake device can be made to wait for company.
void ExpectMerged(const ContractTest& test,
                  const std::vector<Response>& responses) {
  if (test.GetParam().kind != DeviceKind::kFake || test.GetParam().tiny) return;
  EXPECT_TRUE(std::ranges::any_of(responses, [](const Response& response) {
    return response.ok() && response->report().merged() > 1;
  }));
}

TEST_P(ContractTest, RandomProgramsMatchTheirReferenceAloneAndMerged) {
  for (int seed = 0; seed < (GetParam().tiny ? 16 : 60); ++seed) {
    if (!TakesTurn()) continue;
    random().seed(seed);
    ProgramModel model(random());
    model.AddRandomGraph(2 + Draw(12));
    SCOPED_TRACE(
        StrFormat("seed %d: %s", seed, model.message().ShortDebugString()));
    Stored program(*this, model);
    // Often enough that its launches are captured, and then replayed.
    const std::vector<int> lengths = {1 + Draw(9), 1 + Draw(3)};
    for (int i = 0; i < 4; ++i) {
      const Call call = model.RandomCall(lengths);
      ASSERT_TRUE(program.Matches(call, program.Run(call, seed % 2)))
          << "call " << i;
    }
    std::vector<Call> calls;
    while (calls.size() < 7)
      calls.push_back(model.RandomCall(
          std::vector(1 + Draw(2), 1 + Draw(Draw(8) == 0 ? 70 : 5))));
    std::ranges::fill(calls[4].inputs.back().data, kNan);
    const std::vector<Response> responses = program.RunAtOnce(calls);
    for (size_t i = 0; i < calls.size(); ++i)
      ASSERT_TRUE(program.Matches(calls[i], responses[i]))
          << "merged call " << i;
    ExpectMerged(*this, responses);
  }
}

TEST_P(ContractTest, AttentionOfAnyHeadStaysWithinItsSequence) {
  for (const DType dtype : kFloats) {
    for (const int64_t head : {5, 8, 32, 40, 64, 128, 136, 256}) {
      if (!TakesTurn() || (GetParam().tiny && head > 40)) continue;
      SCOPED_TRACE(StrFormat("%s, heads of %d", DTypeName(dtype), head));
      ProgramModel model(random());
      const ProgramModel::Type type{dtype, 2 * head};
      for (int i = 0; i < 3; ++i) model.AddInput(type);
      // So that the weights are far from even.
      const int q = model.Add(
          "arithmetic { x: 0 op: OPERATOR_MULTIPLY number: 8 }", type);
      for (const int causal : {0, 1})
        model.AddOutput(model.Add(
            StrFormat("attention { q: %d k: 1 v: 2 heads: 2 causal: %d }", q,
                      causal),
            type));
      Stored program(*this, model);
      Call call = model.RandomCall({17, 2, 1, 64, 65, head == 64 ? 197 : 33});
      for (Values& input : call.inputs)
        std::fill_n(&input.data[17 * type.width], 2 * type.width, kNan);
      EXPECT_TRUE(program.Matches(call, program.Run(call)));
    }
  }
}

TEST_P(ContractTest, RowsOfAnyWidthAreNormalised) {
  for (const int64_t width : {2, 31, 256, 257, 1000, 8192, 8193, 20011}) {
    if (!TakesTurn() || (GetParam().tiny && width > 1000)) continue;
    const ProgramModel::Type type{kFloats[Draw(3)], width};
    SCOPED_TRACE(StrFormat("%s, width %d", DTypeName(type.dtype), width));
    ProgramModel model(random());
    const int x =
        model.Add(StrFormat("arithmetic { x: %d op: OPERATOR_ADD number: 0.5 }",
                            model.AddInput(type)),
                  type);
    const int row = model.AddConstant(type.dtype, {width});
    const int normed = model.Add(
        StrFormat("layer_norm { x: %d gamma: %d beta: %d epsilon: 0.01 }", x,
                  row, row),
        type);
    const int softened =
        model.Add(StrFormat("softmax { x: %d }", normed), type);
    model.AddOutput(normed);
    model.AddOutput(model.Add(
        StrFormat("arithmetic { x: %d op: OPERATOR_MULTIPLY number: %d }",
                  softened, width),
        type));
    model.AddOutput(model.Add(StrFormat("normalize { x: %d }", x), type));
    model.AddOutput(model.Add(StrFormat("rms_norm { x: %d }", x), type));
    Stored program(*this, model);
    const Call call = model.RandomCall({5});
    EXPECT_TRUE(program.Matches(call, program.Run(call)));
  }
}

TEST_P(ContractTest, ALongCallGoesThroughAProgramInBatches) {
  if (GetParam().lane == Transport::kLocal)
    GTEST_SKIP() << "the other lane's rig runs it";
  for (const bool sequences : {false, true}) {
    ProgramModel model(random());
    const ProgramModel::Type type{DType::kF16, 24};
    const int ids = model.AddInput({DType::kI32, 0});
    const int x = model.AddInput(type);
    int h = model.Add(
        StrFormat("take { table: %d ids: %d }",
                  model.AddConstant(type.dtype, {ProgramModel::kTableRows, 24}),
                  ids),
        type);
    h = model.Add(
        StrFormat("arithmetic { x: %d op: OPERATOR_ADD node: %d }", h, x),
        type);
    h = model.Add(
        StrFormat("matmul { x: %d weight: %d activation: FUNCTION_TANH }", h,
                  model.AddConstant(type.dtype, {24, 24})),
        type);
    if (sequences) {
      h = model.Add(
          StrFormat("attention { q: %d k: %d v: %d heads: 3 }", h, h, h), type);
      model.AddOutput(
          model.Add(StrFormat("pool { x: %d pooling: POOLING_MEAN }", h),
                    {type.dtype, 24, true}));
    }
    model.AddOutput(h);
    Stored program(*this, model);
    std::vector<int> lengths(1500);
    for (int& length : lengths) length = 1 + Draw(9);
    const Call call = model.RandomCall(lengths);
    EXPECT_TRUE(program.Matches(call, program.Run(call)));
  }
}

TEST_P(ContractTest, AnIdOutOfRangeFailsItsOwnCallAlone) {
  ProgramModel model(random());
  const int ids = model.AddInput({DType::kI64, 0});
  model.AddOutput(model.Add(
      StrFormat("take { table: %d ids: %d }",
                model.AddConstant(DType::kF32, {ProgramModel::kTableRows, 8}),
                ids),
      {DType::kF32, 8}));
  Stored program(*this, model);
  std::vector<Call> calls;
  while (calls.size() < 9) calls.push_back(model.RandomCall({3}));
  const std::map<size_t, int64_t> bad = {
      {0, -1}, {4, ProgramModel::kTableRows}, {6, (int64_t{1} << 32) + 1}};
  for (const auto& [index, id] : bad)
    calls[index].inputs[0].data[1] = static_cast<double>(id);
  const std::vector<Response> responses = program.RunAtOnce(calls);
  for (size_t i = 0; i < calls.size(); ++i) {
    if (bad.contains(i)) {
      EXPECT_THAT(responses[i].status(),
                  FailsWith(absl::StatusCode::kInvalidArgument,
                            StrFormat("the id %d in row 1", bad.at(i))));
    } else {
      EXPECT_TRUE(program.Matches(calls[i], responses[i]));
    }
  }
  ExpectMerged(*this, responses);
}

}  // namespace
}  // namespace remul
