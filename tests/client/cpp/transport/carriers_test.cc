// Large arrays reach the daemon by whichever way is open, and a cut one harms
// nothing.

#include <random>

#include "tests/client/cpp/fixture.h"
#include "tests/client/cpp/relay.h"

namespace remul {
namespace {

class CarriersTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    std::vector<std::string> flags;
    if (GetParam() == "NoBulkFlag") flags.emplace_back("--no-bulk");
    REMUL_ASSERT_OK_AND_ASSIGN(daemon, DaemonProcess::Start(flags));
    relay.emplace(daemon->address());
    if (GetParam() == "Proxy") relay->RefuseBulk();
    if (GetParam() == "OlderServer") relay->PlayOlderServer();
    REMUL_ASSERT_OK_AND_ASSIGN(
        client, Client::Connect(relay->address(), {Transport::kGrpc}));
  }

  // As another client sees it.
  int64_t UsedBytes() const {
    return Client::Connect(daemon->address())->Info()->devices[0].used_bytes;
  }

  std::unique_ptr<DaemonProcess> daemon;
  std::optional<Relay> relay;
  std::optional<Client> client;
  const Array a = Numbers({150001, 8}, 1);
  const Array b = Numbers({8, 8}, 2);
};
INSTANTIATE_TEST_SUITE_P(Ways, CarriersTest,
                         testing::Values("Bulk", "NoBulkFlag", "Proxy",
                                         "OlderServer"),
                         [](const auto& way) { return way.param; });

TEST_P(CarriersTest, MovesEveryKindOfCall) {
  const int64_t before = UsedBytes();
  {
    EXPECT_TRUE(Values(client->Matmul(a, b)) == Times(a.view(), b.view()));
    // Its pieces are columns, on both ways.
    const Array wide = Numbers({8, 150001}, 3);
    EXPECT_TRUE(Values(client->Matmul(b, wide)) ==
                Times(b.view(), wide.view()));
    REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor stored,
                               client->Put(a.view().Transposed()));
    EXPECT_TRUE(Values(stored) == Values(a.view().Transposed()));
    REMUL_ASSERT_OK_AND_ASSIGN(RemoteTensor rows,
                               client->Put(b, {.name = "rows"}));
    REMUL_ASSERT_OK(client->Append("rows", a));
    EXPECT_TRUE(Values(client->Get("rows")->Slice(0, 8, {})) == Values(a));
    REMUL_ASSERT_OK(rows.Delete());
  }
  EXPECT_TRUE(Eventually([&] { return UsedBytes() == before; }));
}

TEST_P(CarriersTest, ACutAnywhereLeavesOutAlone) {
  const Floats expected = Times(a.view(), b.view());
  std::mt19937 random(7);
  for (int i = 0; i < 6; ++i) {
    EXPECT_TRUE(Eventually([&] { return client->Info().ok(); }));
    Array out = Numbers(a.shape(), 4);
    const Floats before = Values(out);
    relay->CutAfter(static_cast<int64_t>(random() % a.bytes() >> 3 * i));
    const auto result = client->Matmul(a, b, {.out = out.view()});
    EXPECT_TRUE(Values(out) == (result.ok() ? expected : before));
    EXPECT_TRUE(result.ok() || absl::IsUnavailable(result.status()))
        << result.status();
  }
  EXPECT_TRUE(Eventually([&] { return client->Info().ok(); }));
  EXPECT_TRUE(Values(client->Matmul(a, b)) == expected);
}

using LostReplyTest = CarriersTest;
INSTANTIATE_TEST_SUITE_P(Ways, LostReplyTest, testing::Values("Bulk"));

TEST_P(LostReplyTest, WhatItNamesIsFreed) {
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor held, client->Put(b));
  const int64_t before = UsedBytes();
  relay->CutAfter(60);
  EXPECT_THAT(client->Matmul(b, b, {.keep = true}),
              FailsWith(Code::kUnavailable, ""));
  EXPECT_TRUE(Eventually([&] { return UsedBytes() == before; }));
  // So the lease has lasted.
  EXPECT_EQ(Values(held), Values(b));
}

}  // namespace
}  // namespace remul
