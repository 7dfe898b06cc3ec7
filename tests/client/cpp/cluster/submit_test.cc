#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "tests/client/cpp/fixture.h"

namespace remul {
namespace {

using SubmitTest = LaneTest;
REMUL_ON_BOTH_LANES(SubmitTest);

TEST_P(SubmitTest, EachOfThousandsOfFuturesGetsItsOwnAnswer) {
  constexpr int kCalls = 5000;  // More than the local lane's window.
  const Array rows = Numbers({kCalls, 16}, 1);
  const Array b = Numbers({16, 16}, 2);
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w, client->Put(b));
  std::vector<std::future<absl::StatusOr<MatmulResult>>> futures;
  futures.reserve(kCalls);
  for (int i = 0; i < kCalls; ++i) {
    futures.push_back(client->Submit(rows.view().Slice(0, i, i + 1), w,
                                     {.device = i % 100 == 0 ? 99 : 0}));
  }
  for (int i = kCalls; i-- > 0;) {
    if (i % 100 == 0) {
      ASSERT_THAT(futures[i].get(), FailsWith(Code::kInvalidArgument, "99"));
    } else {
      ASSERT_EQ(Values(futures[i].get()),
                Times(rows.view().Slice(0, i, i + 1), b.view()));
    }
  }
}

TEST_P(SubmitTest, CallsThatMergeBehindALongOneGetTheirOwnAnswers) {
  constexpr int kCalls = 100;
  const Array rows = Numbers({kCalls, 16}, 1);
  const Array b = Numbers({16, 16}, 2);
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w, client->Put(b));
  const Array square = Numbers({1024, 1024}, 3);
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor large, client->Put(square));
  // Whether they meet in the queue is a matter of timing.
  EXPECT_TRUE(Eventually([&] {
    auto long_one = client->Submit(large, large, {.keep = true});
    std::vector<std::future<absl::StatusOr<MatmulResult>>> futures;
    futures.reserve(kCalls);
    for (int i = 0; i < kCalls; ++i)
      futures.push_back(client->Submit(rows.view().Slice(0, i, i + 1), w));
    int most_merged = 0;
    for (int i = 0; i < kCalls; ++i) {
      const absl::StatusOr<MatmulResult> d = futures[i].get();
      EXPECT_EQ(Values(d), Times(rows.view().Slice(0, i, i + 1), b.view()));
      if (d.ok()) most_merged = std::max(most_merged, d->report.merged);
    }
    return long_one.get().ok() && most_merged > 16;
  }));
}

TEST_P(SubmitTest, LargeKeptAndBadCallsEndToo) {
  const Array tall = Numbers({300000, 4}, 1);
  const Array b = Numbers({4, 4}, 2);
  auto large = client->Submit(tall, b);
  auto kept = client->Submit(b, b, {.keep = true});
  auto bad = client->Submit(b, tall);
  EXPECT_TRUE(Values(large.get()) == Times(tall.view(), b.view()));
  REMUL_ASSERT_OK_AND_ASSIGN(const MatmulResult square, kept.get());
  EXPECT_EQ(Values(*square.kept), Times(b.view(), b.view()));
  EXPECT_THAT(bad.get(), FailsWith(Code::kInvalidArgument, "inner"));
}

TEST_P(SubmitTest, ACallbackMaySubmitAndDropButNotBlock) {
  const Array a = Numbers({4, 4}, 1);
  std::promise<Floats> last;
  std::optional<Array> shared = Make(/*shared=*/true, {4}, 1);
  // The call holds the only copy of its tensor.
  client->Submit(a, client->Put(a).value(), {}, [&](const auto&) {
    shared.reset();
    EXPECT_THAT(client->Info(),
                FailsWith(Code::kFailedPrecondition, "callback"));
    client->Submit(a, a, {}, [&](const auto& d) { last.set_value(Values(d)); });
  });
  EXPECT_EQ(last.get_future().get(), Times(a.view(), a.view()));
  client.reset();
}

TEST_P(SubmitTest, ACallbackMayEndAnotherClient) {
  const Array a = Numbers({4, 4}, 1);
  std::optional<Client> other = Connect().value();
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w, other->Put(a));
  std::promise<void> ended;
  client->Submit(a, a, {}, [&](const auto&) {
    other.reset();
    ended.set_value();
  });
  ended.get_future().get();
  EXPECT_THAT(w.Read(), FailsWith(Code::kFailedPrecondition, "gone"));
}

TEST_P(SubmitTest, TheClientEndsAfterItsCalls) {
  const Array a = Numbers({64, 64}, 1);
  std::atomic<int> succeeded = 0;
  for (int i = 0; i < 200; ++i) {
    client->Submit(a, a, {.keep = i % 10 == 0},
                   [&](const auto& d) { succeeded += d.ok(); });
  }
  client.reset();
  EXPECT_EQ(succeeded, 200);
}

TEST_P(SubmitTest, TwoHundredThreadsShareAClient) {
  const Array b = Numbers({24, 24}, 1);
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w,
                             client->Put(b, {.name = "w"}));
  std::vector<std::jthread> threads;
  threads.reserve(200);
  for (uint32_t t = 0; t < 200; ++t) {
    threads.emplace_back([&, t] {
      Array a = Make(/*shared=*/t % 20 == 0, {1 + t % 5, 24}, t);
      for (uint32_t i = 0; i < 20; ++i) {
        Fill(a.view(), t * 100 + i);
        const auto d = (t + i) % 4 == 0 ? client->Submit(a, w).get()
                       : i == 7 ? client->Matmul(client->Put(a).value(), w)
                                : client->Matmul(a, w);
        ASSERT_EQ(Values(d), Times(a.view(), b.view()));
      }
    });
  }
}

TEST_P(SubmitTest, ATimeoutHoldsWhileACallWaitsItsTurn) {
  const Array tall = Numbers({300000, 4}, 1);
  const Array b = Numbers({4, 4}, 2);
  daemon->Pause();
  std::vector<std::future<absl::StatusOr<MatmulResult>>> ahead(10);
  for (auto& call : ahead) call = client->Submit(tall, b);
  // It must end although none of those can.
  EXPECT_THAT(
      client->Submit(tall, b, {.timeout = absl::Milliseconds(50)}).get(),
      FailsWith(Code::kDeadlineExceeded, ""));
  daemon->Resume();
  for (auto& call : ahead) REMUL_ASSERT_OK(call.get());
}

TEST_P(SubmitTest, ATimeoutMayBeOfAnyLength) {
  const Array a = Numbers({4, 4}, 1);
  const Array tall = Numbers({300000, 4}, 2);
  for (const absl::Duration timeout : {absl::Hours(24 * 30), absl::Hours(1e6),
                                       absl::Seconds(9e18), kNoTimeout}) {
    REMUL_ASSERT_OK_AND_ASSIGN(const Client other,
                               Connect({.timeout = timeout}));
    REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w,
                               other.Put(tall, {.timeout = timeout}));
    REMUL_ASSERT_OK(w.Read(timeout));
    REMUL_ASSERT_OK(other.Empty(DType::kF32, {4}, timeout));
    REMUL_ASSERT_OK(other.Submit(w, a, {.timeout = timeout}).get());
    EXPECT_EQ(Values(other.Submit(a, a, {.timeout = timeout}).get()),
              Times(a.view(), a.view()));
  }
  EXPECT_THAT(
      client->Submit(a, a, {.timeout = -absl::InfiniteDuration()}).get(),
      FailsWith(Code::kDeadlineExceeded, ""));
}

}  // namespace
}  // namespace remul
