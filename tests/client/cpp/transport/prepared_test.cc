#include <malloc.h>

#include <future>
#include <tuple>

#include "client/cpp/transport/local/reply_reader.h"
#include "tests/client/cpp/fixture.h"

namespace remul {
namespace {

using PreparedTest = LaneTest;
REMUL_ON_BOTH_LANES(PreparedTest);

// Each call differs from another in one argument. Run alone, it may be taken
// for a repeat; MatmulMany never is.
TEST_P(PreparedTest, ARepeatIsNeverMistakenForAnotherCall) {
  Array plain = Numbers({6, 4, 4}, 1);
  Array shared = Make(/*shared=*/true, {6, 4, 4}, 2);
  Array other = Make(/*shared=*/true, {6, 4, 4}, 3);
  const auto part = [](Array& array, int i) {
    return array.view().Slice(0, i, i + 1).Reshaped({4, 4});
  };
  const RemoteTensor w = client->Put(Numbers({4, 4}, 4)).value();
  const RemoteTensor v = client->Put(Numbers({4, 4}, 5), {.name = "v"}).value();
  std::vector<Product> calls;
  for (Array* memory : {&plain, &shared, &other}) {
    const MutableView x = part(*memory, 0);
    const MutableView y = part(*memory, 1);
    const MutableView z = part(*memory, 2);
    const View row = y.Slice(0, 0, 1).Reshaped({4});
    for (const Operand& b : std::vector<Operand>{
             w, v, w.Transposed(), w.Permuted({0, 1}), w.Permuted({1, 0}),
             w.Slice(1, 0, 2), w.Slice(1, 2, 4), x, y, y.Transposed(), row})
      calls.push_back({x, b});
    calls.push_back({y, w});
    calls.push_back({x.Slice(0, 0, 2), w});
    for (const MatmulOptions& options :
         std::vector<MatmulOptions>{{.op_a = Transpose::kTranspose},
                                    {.op_b = Transpose::kTranspose},
                                    {.alpha = 2},
                                    {.c = x},
                                    {.c = y},
                                    {.beta = 2, .c = y},
                                    {.beta = 3, .c = y},
                                    {.c = row},
                                    {.alpha = 2, .bias = row},
                                    {.activation = Activation::kRelu},
                                    {.scale_a = row},
                                    {.scale_b = row},
                                    {.out = x},
                                    {.out = z},
                                    {.out = z.Transposed()},
                                    {.c = z, .out = z},
                                    {.c = y, .out = z},
                                    {.keep = true},
                                    {.top_k = 1},
                                    {.top_k = 2},
                                    {.save = true}}) {
      calls.push_back({x, w, options});
      calls.push_back({x, x, options});
    }
  }
  for (uint32_t round = 0; round < 3; ++round) {
    for (size_t i = 0; i < calls.size(); ++i) {
      SCOPED_TRACE(i);
      const auto outcome = [&](const auto& run) {
        uint32_t seed = round * 3;
        for (Array* memory : {&plain, &shared, &other})
          Fill(memory->view(), ++seed);
        const MatmulResult d = run(calls[i]);
        return std::tuple(
            Values(d.array), d.kept ? Values(*d.kept) : Floats(),
            d.saved_a ? Values(*d.saved_a) : Floats(),
            d.indices ? Elements<int64_t>(*d.indices) : std::vector<int64_t>(),
            d.report.generations, Values(plain), Values(shared), Values(other));
      };
      ASSERT_EQ(outcome([&](const Product& call) {
                  const auto& [a, b, options] = call;
                  return (round == 1 ? client->Matmul(a, b, options)
                                     : client->Submit(a, b, options).get())
                      .value();
                }),
                outcome([&](const Product& call) {
                  return std::move(client->MatmulMany({&call, 1}).value()[0]);
                }));
    }
  }
}

TEST_P(PreparedTest, ARepeatSeesWhatHasChangedAroundIt) {
  const Array a = Numbers({2, 4}, 1);
  const RemoteTensor w = client->Put(a, {.name = "w"}).value().Transposed();
  for (uint32_t round = 0; round < 6; ++round) {
    // A new shape or generation, and often a new array at the old address.
    const Array b = Numbers({1 + round / 2, 4}, round);
    const uint64_t generation = client->Put(b, {.name = "w"})->generation();
    const Array x = Make(/*shared=*/true, {2, 4}, round);
    for (const Array* left : {&a, &a, &x, &x}) {
      EXPECT_EQ(Values(client->Submit(*left, w).get()),
                Times(left->view(), b.view().Transposed()));
      EXPECT_EQ(w.generation(), generation);
    }
  }
  // The bad twins of calls that are known by now.
  EXPECT_THAT(client->Matmul(View(nullptr, DType::kF32, {2, 4}), w),
              FailsWith(Code::kInvalidArgument, "null"));
  EXPECT_THAT(client->Matmul(a, w, {.algorithm = "\xff"}),
              FailsWith(Code::kInvalidArgument, "UTF-8"));
  EXPECT_THAT(client->Matmul(a, w, {.timeout = absl::ZeroDuration()}),
              FailsWith(Code::kDeadlineExceeded, ""));
  REMUL_ASSERT_OK(client->Delete("w"));
  EXPECT_THAT(client->Matmul(a, w), FailsWith(Code::kNotFound, "w"));
}

TEST_P(PreparedTest, MoreDifferentCallsThanAreRemembered) {
  const float one = 1;
  const View a(&one, {1, 1});
  std::vector<std::future<absl::StatusOr<MatmulResult>>> futures;
  futures.reserve(9000);
  for (int i = 0; i < 9000; ++i)
    futures.push_back(client->Submit(a, a, {.alpha = i % 8500}));
  for (int i = 0; i < 9000; ++i)
    ASSERT_EQ(Values(futures[i].get()), Floats{static_cast<float>(i % 8500)});
}

TEST(ReplyReaderTest, AgreesWithProtobufOrDeclines) {
  v1::LocalResponse sent;
  sent.set_id(300);
  v1::ExecuteResponse& execute = *sent.mutable_execute();
  execute.add_results()->add_outputs()->set_algorithm("first");
  execute.add_results()->add_outputs()->mutable_stored()->set_generation(7);
  execute.mutable_report()->set_run_ns(1000);
  execute.mutable_report()->add_generations()->set_generation(7);
  const std::string whole = sent.SerializeAsString();
  internal::ReplyReader reader;
  int declined = 0;
  for (size_t at = 0; at < whole.size(); ++at) {
    for (int change = 0; change <= 8; ++change) {
      std::string frame = change == 8 ? whole.substr(0, at) : whole;
      if (change < 8) frame[at] = static_cast<char>(frame[at] ^ 1 << change);
      if (const v1::LocalResponse* read = reader.Read(frame)) {
        v1::LocalResponse parsed;
        ASSERT_TRUE(parsed.ParseFromString(frame));
        ASSERT_EQ(read->execute().DebugString(),
                  parsed.execute().DebugString());
      } else {
        ++declined;
      }
      const v1::LocalResponse* read = reader.Read(whole);
      ASSERT_NE(read, nullptr);
      ASSERT_EQ(read->execute().DebugString(), execute.DebugString());
    }
  }
  EXPECT_GT(declined, 0);
}

TEST(PreparedCallsTest, TheCacheStaysWithinItsBytes) {
  REMUL_ASSERT_OK_AND_ASSIGN(const auto daemon, DaemonProcess::Start());
  REMUL_ASSERT_OK_AND_ASSIGN(
      const Client client,
      Client::Connect(daemon->address(), {Transport::kLocal}));
  const float one = 1;
  const View a(&one, {1, 1});
  const size_t before = mallinfo2().uordblks;
  // Kept, these would take over 20 MiB.
  std::vector<std::future<absl::StatusOr<MatmulResult>>> calls(100);
  for (int alpha = 0; alpha < 25000;) {
    for (auto& call : calls) call = client.Submit(a, a, {.alpha = alpha++});
    for (auto& call : calls) REMUL_ASSERT_OK(call.get());
  }
  EXPECT_LT(mallinfo2().uordblks, before + (10 << 20));
}

}  // namespace
}  // namespace remul
