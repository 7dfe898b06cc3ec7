#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "tests/client/cpp/fixture.h"
#include "tests/client/cpp/relay.h"

namespace remul {
namespace {

void ExpectWorks(const Client& client) {
  const Array a = Numbers({3, 3}, 1);
  EXPECT_EQ(Values(client.Matmul(a, a)), Times(a.view(), a.view()));
}

// Sets an environment variable until the result ends.
auto SetVariable(const char* name, const std::string& value) {
  const char* old = std::getenv(name);
  auto restore = [name, had = old != nullptr,
                  old = std::string(old ? old : "")] {
    had ? setenv(name, old.c_str(), 1) : unsetenv(name);
  };
  setenv(name, value.c_str(), 1);
  return absl::Cleanup(restore);
}

TEST(ConnectTest, AutoTakesTheLocalLaneOnlyToTheSameServer) {
  REMUL_ASSERT_OK_AND_ASSIGN(const auto daemon, DaemonProcess::Start());
  REMUL_ASSERT_OK_AND_ASSIGN(const auto other, DaemonProcess::Start());
  for (const auto& [socket, lane] :
       {std::pair{std::string(), Transport::kLocal},
        {daemon->socket_path(), Transport::kLocal},
        {daemon->socket_path() + ".missing", Transport::kGrpc},
        {other->socket_path(), Transport::kGrpc}}) {
    REMUL_ASSERT_OK_AND_ASSIGN(
        const Client client,
        Client::Connect(daemon->address(), {.socket = socket}));
    EXPECT_EQ(client.transport(), lane) << socket;
    EXPECT_EQ(client.Info().value().socket_path, daemon->socket_path());
    ExpectWorks(client);
  }
}

TEST(ConnectTest, ASocketAloneIsEnough) {
  REMUL_ASSERT_OK_AND_ASSIGN(const auto daemon, DaemonProcess::Start());
  const Relay unused(daemon->address());
  REMUL_ASSERT_OK_AND_ASSIGN(
      const Client client,
      Client::Connect(unused.address(),
                      {Transport::kLocal, daemon->socket_path()}));
  ExpectWorks(client);
  EXPECT_EQ(Values(client.Put(Numbers({2}, 1)).value()),
            Values(Numbers({2}, 1).view()));
  EXPECT_EQ(unused.accepted(), 0);
}

TEST(ConnectTest, TakesItsAddressButNoProxyFromTheEnvironment) {
  REMUL_ASSERT_OK_AND_ASSIGN(const auto daemon, DaemonProcess::Start());
  const Relay proxy(daemon->address());
  const auto address = SetVariable("REMUL_ADDRESS", daemon->address());
  const auto http = SetVariable("http_proxy", "http://" + proxy.address());
  const auto https = SetVariable("https_proxy", "http://" + proxy.address());
  const auto exempt = SetVariable("no_proxy", "");
  REMUL_ASSERT_OK_AND_ASSIGN(const Client client,
                             Client::Connect("", {Transport::kGrpc}));
  ExpectWorks(client);
  EXPECT_EQ(proxy.accepted(), 0);
}

TEST(ConnectTest, SaysWhomItCouldNotReach) {
  REMUL_ASSERT_OK_AND_ASSIGN(const auto daemon, DaemonProcess::Start());
  const std::string& address = daemon->address();
  EXPECT_THAT(Client::Connect(address, {.connections = 0}),
              FailsWith(Code::kInvalidArgument, "connections is 0"));
  daemon->Pause();
  EXPECT_THAT(Client::Connect(address, {.timeout = absl::Milliseconds(50)}),
              FailsWith(Code::kUnavailable, address));
  daemon->Kill();
  EXPECT_THAT(Client::Connect(address), FailsWith(Code::kUnavailable, address));
  EXPECT_THAT(
      Client::Connect(address, {Transport::kLocal, daemon->socket_path()}),
      FailsWith(Code::kUnavailable, daemon->socket_path()));
}

using FaultTest = LaneTest;
REMUL_ON_BOTH_LANES(FaultTest);

TEST_P(FaultTest, AnyFirstCallWorksAfterARestart) {
  const Array shared = Make(/*shared=*/true, {4, 4}, 1);
  const Floats square = Times(shared.view(), shared.view());
  const Array large = Numbers({300000, 4}, 2);
  const std::function<void()> calls[] = {
      [&] { EXPECT_EQ(Values(client->Matmul(shared, shared)), square); },
      [&] { EXPECT_EQ(Values(client->Submit(shared, shared).get()), square); },
      [&] { REMUL_ASSERT_OK(client->Put(shared, {.name = "w"})); },
      [&] { REMUL_ASSERT_OK(client->Put(shared)); },
      [&] { REMUL_ASSERT_OK(client->Empty(DType::kF32, {4})); },
      [&] { REMUL_ASSERT_OK(client->Matmul(large, shared)); }};
  for (const auto& call : calls) {
    REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor old, client->Put(large));
    REMUL_ASSERT_OK(daemon->Restart());
    call();
    EXPECT_THAT(old.Read(), FailsWith(Code::kNotFound, ""));
    EXPECT_EQ(client->transport(), GetParam());
  }
}

TEST_P(FaultTest, ADeathInMidCallIsUnavailableAndWritesNothing) {
  Array c = Numbers({4, 4}, 1);
  const Floats before = Values(c.view());
  ExpectWorks(*client);
  daemon->Pause();
  auto call = client->Submit(c, c, {.c = c, .out = c.view()});
  daemon->Kill();
  EXPECT_THAT(call.get(), FailsWith(Code::kUnavailable, ""));
  EXPECT_THAT(client->Info(), FailsWith(Code::kUnavailable, ""));
  EXPECT_EQ(Values(c.view()), before);
  REMUL_ASSERT_OK(daemon->Restart());
  ExpectWorks(*client);
}

TEST_P(FaultTest, ADeadlineEndsACallThatIsNeverAnswered) {
  const Array a = Numbers({4, 4}, 1);
  const Array large = Numbers({300000, 4}, 2);
  Array out = Numbers({4, 4}, 3);
  const Floats before = Values(out.view());
  const absl::Duration timeout = absl::Milliseconds(50);
  const auto late = FailsWith(Code::kDeadlineExceeded, "");
  EXPECT_THAT(client->Matmul(a, a, {.timeout = absl::ZeroDuration()}), late);
  REMUL_ASSERT_OK(client->Matmul(large, a));
  ExpectWorks(*client);

  daemon->Pause();
  auto small = client->Submit(a, a, {.timeout = timeout});
  auto streamed = client->Submit(large, a, {.timeout = timeout});
  EXPECT_THAT(client->Matmul(a, a, {.out = out.view(), .timeout = timeout}),
              late);
  EXPECT_THAT(small.get(), late);
  EXPECT_THAT(streamed.get(), late);
  // The abandoned calls run when the daemon thaws, and must not write to these.
  const Array b = Numbers({4, 4}, 4);
  auto next = client->Submit(b, b);
  daemon->Resume();
  EXPECT_EQ(Values(next.get()), Times(b.view(), b.view()));
  ExpectWorks(*client);
  EXPECT_EQ(Values(out.view()), before);
}

class NetworkTest : public testing::Test {
 protected:
  void SetUp() override {
    REMUL_ASSERT_OK_AND_ASSIGN(
        daemon, DaemonProcess::Start({"--lease-grace-ms", "2000"}));
    relay.emplace(daemon->address());
    REMUL_ASSERT_OK_AND_ASSIGN(
        client,
        Client::Connect(relay->address(),
                        {.transport = Transport::kGrpc, .connections = 3}));
  }

  std::unique_ptr<DaemonProcess> daemon;
  std::optional<Relay> relay;
  std::optional<Client> client;
};

TEST_F(NetworkTest, AnIdleClientResumesItsLease) {
  const Array a = Numbers({2, 2}, 1);
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w, client->Put(a));
  relay->CutAfter(-1);
  ASSERT_TRUE(Eventually([&] { return relay->accepted() > 1; }));
  // A name that expires marks the end of the grace time on the server's clock.
  REMUL_ASSERT_OK_AND_ASSIGN(const Client other,
                             Client::Connect(daemon->address()));
  REMUL_ASSERT_OK(other.Put(a, {.name = "timer", .ttl = absl::Seconds(3)}));
  ASSERT_TRUE(Eventually([&] { return !other.Get("timer").ok(); }));
  EXPECT_EQ(Values(w), Values(a.view()));
}

TEST_F(NetworkTest, ACallThatMayHaveRunIsNotRepeated) {
  // The result is inline, so the cut comes after the product has run.
  const Array column = Numbers({400, 1}, 1);
  relay->CutAfter(100000);
  EXPECT_THAT(client->Matmul(column, column.view().Transposed()),
              FailsWith(Code::kUnavailable, ""));
  ExpectWorks(*client);
}

TEST_F(NetworkTest, ABrokenDownloadLeavesOutAlone) {
  const Array column = Numbers({2048, 1}, 1);
  const View row = column.view().Transposed();
  Array out = Numbers({2048, 2048}, 2);
  REMUL_ASSERT_OK(client->Matmul(column, row));
  // gRPC's, and the bulk ones.
  EXPECT_EQ(relay->accepted(), 1 + 3);

  const Floats before = Values(out.view());
  relay->CutAfter(out.bytes() * 3 / 4);
  EXPECT_THAT(client->Matmul(column, row, {.c = out, .out = out.view()}),
              FailsWith(Code::kUnavailable, ""));
  EXPECT_TRUE(Values(out.view()) == before);

  relay->CutAfter(out.bytes() * 3 / 4);
  EXPECT_THAT(client->Matmul(column, row, {.out = out.view()}),
              FailsWith(Code::kUnavailable, ""));
  EXPECT_TRUE(Values(out.view()) == before);
}

TEST(QuickstartTest, MultipliesAndChecks) {
  REMUL_ASSERT_OK_AND_ASSIGN(const auto daemon, DaemonProcess::Start());
  const auto address = SetVariable("REMUL_ADDRESS", daemon->address());
  REMUL_ASSERT_OK_AND_ASSIGN(ChildProcess example,
                             ChildProcess::Start("quickstart", {}));
  EXPECT_THAT(example.ReadAll(absl::Minutes(1)).value(),
              testing::ContainsRegex("is correct.* ms .*local lane"));
  EXPECT_EQ(example.Wait(), 0);
}

}  // namespace
}  // namespace remul
