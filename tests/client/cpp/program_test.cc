#include <future>

#include "absl/strings/str_cat.h"
#include "tests/client/cpp/fixture.h"

namespace remul {
namespace {

using testing::FloatNear;
using testing::Pointwise;

class ProgramTest : public LaneTest {
 protected:
  // y = x @ w, under the name "p".
  absl::StatusOr<RemoteProgram> PutLinear(
      const Array& w, const PutProgramOptions& options = {}) {
    Program p;
    p.Output("y", p.Matmul(p.Input("x", DType::kF32, w.shape()[0]), w));
    return client->PutProgram(p, "p", options);
  }

  static Floats Y(const absl::StatusOr<ProgramResult>& result) {
    EXPECT_EQ(result.status(), absl::OkStatus());
    return result.ok() ? Values((*result)["y"].array) : Floats();
  }
};
REMUL_ON_BOTH_LANES(ProgramTest);

TEST_P(ProgramTest, EachNodeOverARow) {
  const float row[] = {1, 2};
  const float matrix[] = {1, -2, 3, 1};
  const int64_t ids[] = {1};
  const float x_values[] = {3, -1};
  const View c(row, {2});
  const View w(matrix, {2, 2});
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor stored, client->Put(w));
  Program p;
  const ProgramValue x = p.Input("x", DType::kF32, 2);
  const ProgramValue taken = p.Take(w, p.Input("ids", DType::kI32));
  const std::pair<ProgramValue, Floats> cases[] = {
      {p.Matmul(x, w, {c, Function::kRelu}), {1, 0}},
      {p.Matmul(x, stored.Transposed()), {5, 8}},
      {taken, {3, 1}},
      {x + taken, {6, 0}},
      {x - taken, {0, -2}},
      {x * taken, {9, -1}},
      {(x + 1) * 2 - 3, {5, -3}},
      {1 - 2 * (3 + x), {-11, -3}},
      {(x + c) * c - c, {3, 0}},
      {c - c * (c + x), {-3, 0}},
      {p.Activation(x, Function::kGelu), {2.99636F, -0.15881F}},
      {p.Activation(x, Function::kGeluErf), {2.99595F, -0.15866F}},
      {p.Activation(x, Function::kSilu), {2.85772F, -0.26894F}},
      {p.Activation(x, Function::kTanh), {0.99505F, -0.76159F}},
      {p.Activation(x, Function::kSigmoid), {0.95257F, 0.26894F}},
      {p.LayerNorm(x, {c, c, 12}), {1.5F, 1}},
      {p.RmsNorm(x, {.gamma = c, .epsilon = 11}), {0.75F, -0.5F}},
      {p.Softmax(x), {0.98201F, 0.01799F}},
      {p.Normalize(x), {0.94868F, -0.31623F}},
      {p.Concat({x.Slice(1, 2), taken}), {-1, 3, 1}},
      {p.Cast(p.Cast(x + 256, DType::kBF16), DType::kF32), {260, 255}}};
  for (const auto& [value, expected] : cases)
    p.Output(absl::StrCat(value.index()), value);
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteProgram model,
                             client->PutProgram(p, "p"));
  REMUL_ASSERT_OK_AND_ASSIGN(
      const ProgramResult result,
      client->Run(model,
                  {{"ids", View(ids, {1})}, {"x", View(x_values, {1, 2})}}));
  for (const auto& [value, expected] : cases) {
    EXPECT_THAT(Values(result[absl::StrCat(value.index())].array),
                Pointwise(FloatNear(5e-5F), expected))
        << value.index();
  }
}

TEST_P(ProgramTest, EachNodeOverASequence) {
  const float rows[] = {2, 4, 9, 1, 3};
  const float table[] = {10, 20, 30};
  Program p;
  const ProgramValue x = p.Input("x", DType::kF32, 1);
  // With no scores to tell rows apart, attention takes their mean.
  const ProgramValue zero = x * 0;
  p.Output("all", p.Attention(zero, x, x, 1));
  p.Output("causal", p.Attention(zero, x, x, 1, /*causal=*/true));
  p.Output("positions", p.Take(View(table, {3, 1}), p.Positions()));
  p.Output("y", p.Concat({p.Pool(x, Pooling::kMean), p.Pool(x, Pooling::kFirst),
                          p.Pool(x, Pooling::kLast)}));
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteProgram model,
                             client->PutProgram(p, "p"));
  EXPECT_EQ(model.info().max_length, 3);
  const ProgramInputs inputs = {{"x", View(rows, {5, 1})}};
  const auto near = [](const Floats& values) {
    return Pointwise(FloatNear(1e-5F), values);
  };
  REMUL_ASSERT_OK_AND_ASSIGN(const ProgramResult result,
                             client->Run(model, inputs, {.lengths = {3, 2}}));
  EXPECT_THAT(Values(result["all"].array), near({5, 5, 5, 2, 2}));
  EXPECT_THAT(Values(result["causal"].array), near({2, 3, 5, 1, 2}));
  EXPECT_THAT(Values(result["positions"].array), near({10, 20, 30, 10, 20}));
  EXPECT_THAT(Values(result["y"].array), near({5, 2, 9, 2, 1, 3}));
  // It is the call before but for its lengths.
  EXPECT_THAT(Y(client->Run(model, inputs, {.lengths = {2, 3}})),
              near({3, 2, 4, 13.0F / 3, 9, 3}));
  EXPECT_THAT(Y(client->Run(model, {{"x", View(rows, {2, 1})}})),
              near({3, 2, 4}));
  EXPECT_THAT(client->Run(model, inputs, {.lengths = {2, 2}}),
              FailsWith(Code::kInvalidArgument, "lengths"));
}

TEST_P(ProgramTest, SubmittedCallsGetTheirOwnRows) {
  const Array w = Numbers({16, 8}, 1);
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteProgram model, PutLinear(w));
  const Array rows = Numbers({300, 16}, 2);
  const auto some = [&](int i) {
    return rows.view().Slice(0, i, i + 1 + i % 3);
  };
  std::vector<std::future<absl::StatusOr<ProgramResult>>> calls(290);
  for (int i = 0; i < std::ssize(calls); ++i)
    calls[i] = client->Submit(model, {{"x", some(i)}});
  std::promise<Floats> last;
  client->Submit(model, {{"x", some(0)}}, {},
                 [&](const auto& result) { last.set_value(Y(result)); });
  for (int i = 0; i < std::ssize(calls); ++i)
    ASSERT_EQ(Y(calls[i].get()), Times(some(i), w.view()));
  EXPECT_EQ(last.get_future().get(), Times(some(0), w.view()));
}

TEST_P(ProgramTest, ArraysMayBeLargeSharedOrStrided) {
  const Array w = Numbers({1024, 1024}, 1);
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteProgram model, PutLinear(w));
  for (const bool shared : {false, true}) {
    for (const int64_t count : {2, 2, 800}) {
      const Array x = Make(shared, {1024, count}, count);
      Array out = Make(shared, {count, 1024}, 3);
      const View rows = x.view().Transposed();
      REMUL_ASSERT_OK(client->Run(model, {{"x", rows}},
                                  {.outputs = {{"y", {out.view()}}}}));
      EXPECT_TRUE(Values(out.view().Slice(0, -2, {})) ==
                  Times(rows.Slice(0, -2, {}), w.view()));
    }
  }
}

TEST_P(ProgramTest, ItsNameIsFollowedListedAndDeleted) {
  const Array x = Numbers({2, 4}, 1);
  REMUL_ASSERT_OK(PutLinear(Numbers({4, 4}, 2),
                            {.if_generation = 0, .fingerprint = "first"}));
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteProgram model,
                             client->GetProgram("p"));
  EXPECT_EQ(model.info().fingerprint, "first");
  const uint64_t first = model.generation();
  EXPECT_THAT(PutLinear(x, {.if_generation = 0}),
              FailsWith(Code::kFailedPrecondition, ""));
  // Other weights; another output, which only the server can notice; another
  // input.
  for (const Dims& shape : {Dims{4, 4}, Dims{4, 3}, Dims{2, 3}}) {
    const Array w = Numbers(shape, 3);
    const View rows = x.view().Slice(1, 0, shape[0]);
    REMUL_ASSERT_OK_AND_ASSIGN(const RemoteProgram now, PutLinear(w));
    EXPECT_EQ(Y(client->Submit(model, {{"x", rows}}).get()),
              Times(rows, w.view()));
    EXPECT_EQ(Y(client->Run(model, {{"x", rows}})), Times(rows, w.view()));
    EXPECT_EQ(model.generation(), now.generation());
    EXPECT_THAT(client->Run(model, {{"x", rows}}, {.if_generation = first}),
                FailsWith(Code::kFailedPrecondition, "generation"));
  }

  Program same;
  same.Output("y", same.Input("x", DType::kF32, 1) * 1);
  for (int i = 10; i < 30; ++i)
    REMUL_ASSERT_OK(client->PutProgram(same, absl::StrCat("many/", i)));
  REMUL_ASSERT_OK(client->Delete("many/10"));
  REMUL_ASSERT_OK_AND_ASSIGN(const auto listed, client->ListPrograms("many/"));
  ASSERT_EQ(listed.size(), 19);
  EXPECT_EQ(listed.back().name(), "many/29");
  EXPECT_THAT(client->List().value(), testing::IsEmpty());
  REMUL_ASSERT_OK(model.Delete());
  EXPECT_THAT(client->Run(model, {{"x", x.view().Slice(1, 0, 2)}}),
              FailsWith(Code::kNotFound, "p"));
}

TEST_P(ProgramTest, MistakesAreNamed) {
  const auto refused = [](const char* text) {
    return FailsWith(Code::kInvalidArgument, text);
  };
  const Array x = Numbers({2, 4}, 1);
  Program p;
  Program other;
  p.Output("y",
           p.Input("x", DType::kF32, 4) + other.Input("x", DType::kF32, 4));
  EXPECT_THAT(client->PutProgram(p, "p"), refused("another program"));
  other.Output("y", other.Matmul(other.Input("z", DType::kF32, 3), x));
  EXPECT_THAT(client->PutProgram(other, "p"), refused("nodes[2]"));

  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteProgram model,
                             PutLinear(Numbers({4, 3}, 2)));
  REMUL_ASSERT_OK(client->Run(model, {{"x", x}}));
  Array out = Numbers({2, 4}, 3);
  EXPECT_THAT(client->Run(model, {}), refused("\"x\" is missing"));
  EXPECT_THAT(client->Run(model, {{"z", x}}), refused("it has \"x\""));
  EXPECT_THAT(client->Run(model, {{"x", x}, {"x", x}}), refused("twice"));
  EXPECT_THAT(client->Run(model, {{"x", x.view().Transposed()}}),
              refused("f32[rows, 4]"));
  EXPECT_THAT(
      client->Run(model, {{"x", x}}, {.outputs = {{"y", {out.view()}}}}),
      refused("y: out is f32[2, 4]"));
}

TEST_P(ProgramTest, CallsGoToTheDaemonThatHasIt) {
  const Array w = Numbers({4, 4}, 1);
  REMUL_ASSERT_OK(PutLinear(Numbers({4, 4}, 2)));
  const Client first = *std::move(client);
  REMUL_ASSERT_OK_AND_ASSIGN(const auto second, DaemonProcess::Start());
  REMUL_ASSERT_OK_AND_ASSIGN(
      client, Client::Connect(second->address() + "," + daemon->address(),
                              {GetParam()}));
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteProgram model, PutLinear(w));
  EXPECT_EQ(client->ListPrograms().value().size(), 1);
  for (int i = 0; i < 4; ++i)
    EXPECT_EQ(Y(client->Run(model, {{"x", w}})), Times(w.view(), w.view()));
  EXPECT_EQ(Y(first.Run(model, {{"x", w}})), Times(w.view(), w.view()));
}

}  // namespace
}  // namespace remul
