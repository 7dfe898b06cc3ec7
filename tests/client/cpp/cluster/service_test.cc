// Tokens, TLS, retries and several daemons.

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/strings/substitute.h"
#include "tests/client/cpp/fixture.h"

namespace remul {
namespace {

constexpr char kToken[] = "secret-0123456789abcdef";

class ServiceTest : public testing::TestWithParam<Transport> {
 protected:
  ServiceTest() { std::filesystem::create_directory(folder); }
  ~ServiceTest() override {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }

  std::string Write(const std::string& name, const std::string& bytes) {
    std::ofstream(folder + name) << bytes;
    return folder + name;
  }

  // Makes NAME.pem, which signs itself, and NAME.key.
  void Certify(const std::string& name) {
    const std::string command = absl::Substitute(
        "openssl req -x509 -days 2 -subj /CN=$1 -noenc -newkey ec -pkeyopt "
        "ec_paramgen_curve:P-256 -addext subjectAltName=IP:127.0.0.1 -out "
        "'$0$1.pem' -keyout '$0$1.key' 2>/dev/null",
        folder, name);
    // NOLINTNEXTLINE(bugprone-command-processor)
    ASSERT_EQ(std::system(command.c_str()), 0);
  }

  DaemonProcess& Start(std::vector<std::string> flags = {}) {
    return *daemons.emplace_back(
        DaemonProcess::Start(std::move(flags)).value());
  }

  // To all the daemons.
  absl::StatusOr<Client> Connect(ConnectOptions options = {}) {
    std::string addresses;
    for (const auto& daemon : daemons)
      addresses += (addresses.empty() ? "" : ",") + daemon->address();
    options.transport = GetParam();
    return Client::Connect(addresses, options);
  }

  void ExpectWorks(const Client& client) {
    EXPECT_EQ(Values(client.Matmul(a, a)), square);
    const Array streamed = Numbers({1200, 1000}, 2);
    EXPECT_TRUE(Values(client.Put(streamed).value()) == Values(streamed));
  }

  const std::string folder =
      absl::Substitute("$0remul-service-$1/", testing::TempDir(), getpid());
  std::vector<std::unique_ptr<DaemonProcess>> daemons;
  const Array a = Numbers({3, 3}, 1);
  const Floats square = Times(a.view(), a.view());
};
REMUL_ON_BOTH_LANES(ServiceTest);

TEST_P(ServiceTest, ATokenNamesTheTenant) {
  Start(
      {"--tokens", Write("t", absl::Substitute("[own]\ntoken='$0'", kToken))});
  for (const char* token : {"", "another-0123456789abcdef"})
    EXPECT_THAT(Connect({.token = token}),
                FailsWith(Code::kUnauthenticated, "token"));
  EXPECT_THAT(Connect({.token = "two\nlines"}),
              FailsWith(Code::kInvalidArgument, "token"));
  REMUL_ASSERT_OK_AND_ASSIGN(const Client client,
                             Connect({.token = std::string(kToken) + "\r\n"}));
  EXPECT_EQ(client.Info().value().tenant, "own");
  ExpectWorks(client);
}

TEST_P(ServiceTest, MutualTlsNeedsTrustBothWays) {
  for (const char* name : {"server", "client"}) Certify(name);
  Start({"--tls-cert", folder + "server.pem", "--tls-key",
         folder + "server.key", "--tls-client-ca", folder + "client.pem"});
  const auto connect = [&](const std::string& ca, const std::string& own,
                           const char* name = "") {
    return Connect(
        {.tls = TlsOptions{folder + ca + ".pem", folder + own + ".pem",
                           folder + own + ".key", name}});
  };
  const auto refused = FailsWith(Code::kUnavailable, "certificate");
  EXPECT_THAT(connect("client", "client"), refused);
  EXPECT_THAT(connect("server", "server"), refused);
  EXPECT_THAT(connect("server", "client", "elsewhere"), refused);
  EXPECT_THAT(Connect(), FailsWith(Code::kUnavailable, "TLS"));
  EXPECT_THAT(connect("absent", "client"),
              FailsWith(Code::kInvalidArgument, "absent.pem"));
  REMUL_ASSERT_OK_AND_ASSIGN(const Client client, connect("server", "client"));
  ExpectWorks(client);
}

TEST_P(ServiceTest, AFloodGetsThroughAShortQueueAndEachBetaAppliesOnce) {
  Start({"--queue-depth", "1", "--no-merge"});
  const Array tall = Numbers({64, 512}, 1);
  const Array wide = Numbers({512, 512}, 2);
  const Floats expected = Times(tall.view(), wide.view(), 1, Values(tall));
  for (const bool retry : {false, true}) {
    REMUL_ASSERT_OK_AND_ASSIGN(const Client client, Connect({.retry = retry}));
    REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w, client.Put(wide));
    std::vector<Array> sums;
    while (sums.size() < 24) sums.push_back(Numbers({64, 512}, 1));
    std::vector<std::future<absl::StatusOr<MatmulResult>>> calls(sums.size());
    daemons[0]->Pause();
    for (size_t i = 0; i < sums.size(); ++i)
      calls[i] = client.Submit(tall, w, {.c = sums[i], .out = sums[i].view()});
    daemons[0]->Resume();
    for (size_t i = 0; i < sums.size(); ++i) {
      const absl::Status status = calls[i].get().status();
      EXPECT_TRUE(status.ok() || (!retry && absl::IsResourceExhausted(status)))
          << status;
      EXPECT_TRUE(Values(sums[i]) == (status.ok() ? expected : Values(tall)));
    }
  }
}

TEST_P(ServiceTest, CallsInFlightFailOverAndADaemonMayComeBack) {
  Start();
  Start();
  REMUL_ASSERT_OK_AND_ASSIGN(const Client client, Connect());
  EXPECT_EQ(client.addresses().size(), 2);
  daemons[0]->Pause();
  std::vector<std::future<absl::StatusOr<MatmulResult>>> calls(8);
  for (auto& call : calls) call = client.Submit(a, a);
  // Some are stuck on the frozen daemon, so they were spread.
  EXPECT_TRUE(std::ranges::any_of(calls, [](auto& call) {
    return call.wait_for(std::chrono::milliseconds(300)) ==
           std::future_status::timeout;
  }));
  daemons[0]->Kill();
  for (auto& call : calls) EXPECT_EQ(Values(call.get()), square);
  REMUL_ASSERT_OK(daemons[0]->Restart());
  daemons[1]->Kill();
  ExpectWorks(client);
  daemons[0]->Kill();
  EXPECT_THAT(client.Matmul(a, a), FailsWith(Code::kUnavailable, ""));
}

TEST_P(ServiceTest, CallsFollowStoredTensorsAndPreloadedOnesAreEverywhere) {
  const std::string header =
      R"({"p":{"dtype":"F32","shape":[3,3],"data_offsets":[0,36]}})";
  const std::string file =
      Write("p.safetensors",
            static_cast<char>(header.size()) + std::string(7, 0) + header +
                std::string(reinterpret_cast<const char*>(a.data<float>()),
                            a.bytes()));
  Start({"--preload", file});
  Start({"--preload", file});
  REMUL_ASSERT_OK_AND_ASSIGN(const Client client, Connect());
  REMUL_ASSERT_OK_AND_ASSIGN(const Client first,
                             Client::Connect(daemons[0]->address()));
  REMUL_ASSERT_OK(first.Put(a, {.name = "w"}));
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w, client.Get("w"));
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor p, client.Get("p"));
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor own,
                             client.Put(a, {.beside = w}));
  EXPECT_EQ(client.List().value().size(), 2);
  for (const RemoteTensor& other : {w, p, own, w, p, own})
    EXPECT_EQ(Values(client.Matmul(w, other)), square);
  daemons[0]->Kill();
  for (int i = 0; i < 4; ++i) EXPECT_EQ(Values(client.Matmul(a, p)), square);
  EXPECT_THAT(client.Matmul(a, own), FailsWith(Code::kUnavailable, ""));
}

TEST(FrozenDaemonTest, LocalCallsFailOverAndItsTensorsStay) {
  REMUL_ASSERT_OK_AND_ASSIGN(const auto first, DaemonProcess::Start());
  REMUL_ASSERT_OK_AND_ASSIGN(const auto second, DaemonProcess::Start());
  const Array a = Numbers({3, 3}, 1);
  const Floats square = Times(a.view(), a.view());
  REMUL_ASSERT_OK(Client::Connect(first->address())->Put(a, {.name = "here"}));
  REMUL_ASSERT_OK(
      Client::Connect(second->address())->Put(a, {.name = "there"}));
  REMUL_ASSERT_OK_AND_ASSIGN(
      const Client client,
      Client::Connect(first->address() + "," + second->address(),
                      {Transport::kLocal}));
  REMUL_ASSERT_OK_AND_ASSIGN(
      const RemoteTensor own,
      client.Put(a, {.beside = client.Get("here").value()}));

  first->Pause();
  auto bound = client.Submit(a, own);
  std::vector<std::future<absl::StatusOr<MatmulResult>>> calls(8);
  for (auto& call : calls) call = client.Submit(a, a);
  REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor there, client.Get("there"));
  EXPECT_EQ(Values(client.Matmul(a, there)), square);
  for (auto& call : calls) EXPECT_EQ(Values(call.get()), square);
  EXPECT_THAT(bound.get(), FailsWith(Code::kUnavailable, "answering"));

  first->Resume();
  EXPECT_TRUE(Eventually([&] { return client.addresses().size() == 2; }));
  EXPECT_EQ(Values(client.Matmul(a, own)), square);
}

}  // namespace
}  // namespace remul
