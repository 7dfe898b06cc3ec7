#include <grpcpp/grpcpp.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_split.h"
#include "remul/client.h"
#include "remul/v1/gemm_service.grpc.pb.h"
#include "tests/support/daemon_process.h"
#include "tests/support/status_testing.h"

namespace remul::load {
namespace {

using nlohmann::json;
using testing::HasSubstr;

struct Outcome {
  int status;
  std::string output;
};

Outcome RunLoad(const std::string& address, const std::string& flags) {
  ChildProcess load =
      ChildProcess::Start(
          "remul-load",
          absl::StrSplit(
              "--warmup 0.02 --duration 0.2 --address " + address + " " + flags,
              ' '))
          .value();
  std::string output = load.ReadAll(absl::Minutes(2)).value();
  return {load.Wait(), std::move(output)};
}

class CommandTest : public testing::Test {
 protected:
  void SetUp() override {
    REMUL_ASSERT_OK_AND_ASSIGN(daemon, DaemonProcess::Start());
  }

  json Report(const std::string& flags) {
    const Outcome outcome =
        RunLoad(daemon->address(), flags + " --format json");
    EXPECT_EQ(outcome.status, 0) << flags;
    return json::parse(outcome.output);
  }

  std::unique_ptr<DaemonProcess> daemon;
};

TEST_F(CommandTest, SweepsAClosedLoopOnEachLane) {
  for (const std::string lane : {"local", "grpc"}) {
    const json report = Report(
        "--lane " + lane +
        " --shape 2x8x16 --dtype f32 --concurrency 1,33 --connections 2");
    EXPECT_EQ(report["lane"], lane);
    ASSERT_EQ(report["runs"].size(), 2);
    EXPECT_EQ(report["runs"][0]["connections"], 1);
    EXPECT_EQ(report["runs"][1]["concurrency"], 33);
    for (const json& run : report["runs"]) {
      EXPECT_GT(run["checked"], 0);
      const double rate = run["calls_per_s"];
      EXPECT_DOUBLE_EQ(
          rate, run["calls"].get<double>() / run["seconds"].get<double>());
      EXPECT_NEAR(run["tflops"], rate * 512e-12, 1e-15);
      EXPECT_NEAR(run["gb_per_s"], rate * 192e-9, 1e-12);
      EXPECT_GE(run["mean_merged"], 1);
      EXPECT_LE(run["latency_us"]["p50"], run["latency_us"]["max"]);
      EXPECT_GT(run["time_us"]["rest"], 0);
    }
  }
}

TEST_F(CommandTest, DrivesAStoredProgram) {
  const float table[] = {1, 2, 3, 4, 5, 6};
  Program p;
  const ProgramValue sum =
      p.Input("x", DType::kF32, 2) +
      p.Take(View(table, {3, 2}), p.Input("ids", DType::kI32));
  p.Output("rows", sum);
  p.Output("means", p.Pool(sum, Pooling::kMean));
  REMUL_ASSERT_OK(Client::Connect(daemon->address())->PutProgram(p, "Model"));
  for (const std::string flags :
       {"--lane local --memory shared", "--lane grpc"}) {
    const json report = Report(
        flags +
        " --program Model --rows 5 --length 2 --ids 3 --concurrency 1,8");
    EXPECT_EQ(report["work"][0]["sequences"], 3);
    for (const json& run : report["runs"]) {
      EXPECT_GT(run["checked"], 0);
      EXPECT_NEAR(run["gb_per_s"], run["calls_per_s"].get<double>() * 124e-9,
                  1e-12);
    }
  }
  EXPECT_EQ(
      RunLoad(daemon->address(), "--program Model --rows 50 --ids 9").status,
      3);
  for (const char* flags :
       {"--program absent", "--program Model --shape 1x1x1", "--rows 2"})
    EXPECT_EQ(RunLoad(daemon->address(), flags).status, 2) << flags;
}

TEST_F(CommandTest, SearchesAnIndex) {
  const float vectors[] = {1, 2, 3, -4, -5, 6};
  const int64_t ids[] = {7, 8, 9};
  REMUL_ASSERT_OK_AND_ASSIGN(const Client client,
                             Client::Connect(daemon->address()));
  REMUL_ASSERT_OK_AND_ASSIGN(
      const RemoteIndex index,
      client.CreateIndex("Docs", 2,
                         {.metric = Metric::kL2, .dtype = DType::kBF16}));
  REMUL_ASSERT_OK(client.Upsert(index, ids, View(vectors, {3, 2})));
  for (const std::string flags :
       {"--lane local --memory shared --k 2", "--lane grpc"}) {
    const json report =
        Report(flags + " --index Docs --rows 3 --concurrency 8");
    EXPECT_EQ(report["work"][0]["index"], "Docs");
    EXPECT_GT(report["runs"][0]["checked"], 0);
  }
  for (const char* flags : {"--index absent", "--index Docs --dtype f32",
                            "--index Docs --k 65537", "--k 2"})
    EXPECT_EQ(RunLoad(daemon->address(), flags).status, 2) << flags;
}

TEST_F(CommandTest, AnOpenLoopAccountsForEveryArrival) {
  const json runs =
      Report("--shape 1x8x8 --rate 2000,1e8 --max-in-flight 4")["runs"];
  for (const json& run : runs) {
    EXPECT_EQ(run["mode"], "open");
    const double due = run["rate"].get<double>() * 0.2;
    EXPECT_NEAR(run["calls"].get<double>() + run["missed"].get<double>(), due,
                6 * std::sqrt(due));
  }
  // All the calls that got through were due at the start, and waited since.
  EXPECT_GT(runs[1]["missed"], 0);
  EXPECT_GT(runs[1]["latency_us"]["max"], 150000);
}

TEST_F(CommandTest, RunsAMixAndWritesEachFormat) {
  const std::string mix =
      std::filesystem::path(daemon->socket_path()).replace_filename("mix.json");
  std::ofstream(mix) << R"({"work": [
      {"name": "a,\"b\"\n", "shape": "3x5x7", "batch": 2, "memory": "shared", "b": "sent"},
      {"shape": "1x9x9", "dtype": "f16", "out_dtype": "f32", "memory": "shared"}]})";
  const std::string flags = "--concurrency 4 --connections 2 --mix " + mix;
  const json report = Report(flags + " --samples 1");
  EXPECT_EQ(report["work"][0]["name"], "a,\"b\"\n");
  EXPECT_EQ(report["runs"][0]["checked"], 2);
  EXPECT_THAT(RunLoad(daemon->address(), flags).output, HasSubstr("p99.9"));
  EXPECT_THAT(
      RunLoad(daemon->address(), flags + " --format csv").output,
      testing::MatchesRegex("mode,.*latency_us_p50.*\nclosed,4,[-+.,e0-9]*\n"));
}

TEST_F(CommandTest, ChecksEachKindOfType) {
  for (const auto& [types, result] : {std::pair{"c64", "c64"},
                                      {"i8", "i32"},
                                      {"i8 --out-dtype f16", "f16"},
                                      {"e4m3", "f32"}}) {
    const json report =
        Report(std::string("--shape 3x5x700 --concurrency 2 --dtype ") + types);
    EXPECT_EQ(report["work"][0]["out_dtype"], result);
    EXPECT_GT(report["runs"][0]["checked"], 0);
  }
}

TEST_F(CommandTest, RefusesBadFlagsAndOversizedWork) {
  for (const char* flags : {"--shape 1x2", "--concurrency 0", "--rate nan",
                            "--rate 1 --concurrency 2", "--mix /",
                            "--shape 99999x99999x99999", "--output /"}) {
    const Outcome outcome = RunLoad(daemon->address(), flags);
    EXPECT_EQ(outcome.status, 2) << flags;
    EXPECT_EQ(outcome.output, "");
  }
}

// Answers every f32 1 x 4 product with zeros, or with an error.
class BadService final : public v1::GemmService::Service {
 public:
  explicit BadService(grpc::Status status) : status_(std::move(status)) {}

  grpc::Status GetServerInfo(grpc::ServerContext*,
                             const v1::GetServerInfoRequest*,
                             v1::GetServerInfoResponse* response) override {
    response->mutable_limits()->set_max_message_bytes(1 << 20);
    return grpc::Status::OK;
  }
  grpc::Status Execute(grpc::ServerContext*, const v1::ExecuteRequest*,
                       v1::ExecuteResponse* response) override {
    response->add_results()->add_outputs()->mutable_data()->resize(16);
    return status_;
  }

 private:
  const grpc::Status status_;
};

TEST(BadServerTest, WrongResultsAndFailedCallsShowInTheExitStatus) {
  for (const bool answers : {true, false}) {
    BadService service(answers ? grpc::Status::OK
                               : grpc::Status(grpc::ABORTED, "no"));
    int port = 0;
    const auto server =
        grpc::ServerBuilder()
            .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(),
                              &port)
            .RegisterService(&service)
            .BuildAndStart();
    const Outcome outcome =
        RunLoad("127.0.0.1:" + std::to_string(port),
                "--lane grpc --shape 1x4x4 --dtype f32 --b sent --format json");
    EXPECT_EQ(outcome.status, answers ? 1 : 3);
    EXPECT_GT(
        json::parse(outcome.output)["runs"][0][answers ? "wrong" : "errors"],
        0);
  }
}

}  // namespace
}  // namespace remul::load
