// Starting, configuring, probing and stopping the daemon.

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "tests/integration/daemon_rig.h"
#include "tests/server/test_devices.h"

namespace remul {
namespace {

using absl::Substitute;
using server::Filled;
using ::testing::HasSubstr;

// The exit status of a daemon that is expected not to start.
int FailureOf(std::vector<std::string> flags) {
  ChildProcess child = ChildProcess::Start("remuld", std::move(flags)).value();
  EXPECT_TRUE(absl::IsOutOfRange(child.ReadLine(absl::Seconds(60)).status()));
  child.Signal(SIGKILL);
  return child.Wait();
}

std::string ErrorOf(std::vector<std::string> flags) {
  ::testing::internal::CaptureStderr();
  const int status = FailureOf(std::move(flags));
  EXPECT_NE(status, 0);
  return ::testing::internal::GetCapturedStderr();
}

TEST_F(DaemonTest, HealthAndReflectionAreTheStandardOnes) {
  Start();
  // A HealthCheckResponse of SERVING, and a request to list the services.
  EXPECT_EQ(wire->CallRaw("/grpc.health.v1.Health/Check", "").value_or(""),
            "\x08\x01");
  EXPECT_EQ(wire->CallRaw("/grpc.health.v1.Health/Check",
                          "\x0a\x14remul.v1.GemmService")
                .value_or(""),
            "\x08\x01");
  EXPECT_THAT(
      wire->CallRaw(
              "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
              "\x3a\x01*")
          .value_or(""),
      HasSubstr("remul.v1.GemmService"));
}

TEST_F(DaemonTest, WorkGoesWhereItsOperandsAreOrToTheIdleDevice) {
  Start({"--devices", "cpu,cpu"});
  ASSERT_EQ(wire->Info().devices_size(), 2);
  const std::string ones = Inline(Filled({2, 2}, 1));
  const auto device_of = [&](const std::string& b) {
    return wire
        ->Execute(Substitute("ops { gemm { a { $0 } b { $1 } } }", ones, b))
        .value()
        .report()
        .device();
  };
  REMUL_ASSERT_OK(wire->Execute(Substitute(
      "ops { copy { source { $0 } output { store { name: 'w' } } } } device: 1",
      ones)));
  EXPECT_EQ(device_of(ones), 0);
  EXPECT_EQ(device_of("stored { name: 'w' }"), 1);

  const Region region = NewRegion(*local, 4096);
  local->Send(
      Text<v1::LocalRequest>(
          Substitute("id: 1 execute { ops { gemm { a { $0 } b { $1 } } } }",
                     region.Tensor("shape: [8, 10000000000] strides: [0, 0]"),
                     region.Tensor("shape: [10000000000, 8] strides: [0, 0]")))
          .SerializeAsString());
  REMUL_ASSERT_OK(local->Call("get_server_info {}"));
  EXPECT_EQ(device_of(ones), 1);
  REMUL_ASSERT_OK(wire->Execute(
      "ops { copy { source { stored { name: 'w' } } } } device: 0"));
  EXPECT_EQ(wire->Call(&Stub::StatTensor, "tensor { name: 'w' }")
                .value()
                .tensor()
                .devices_size(),
            2);
}

TEST_F(DaemonTest, SigtermAnswersAcceptedWorkAndExitsCleanlyWithALeaseOpen) {
  Start();
  const GrpcWire::Lease lease(*wire);
  const Region region = NewRegion(*local, 4096);
  region.floats()[0] = 1;
  local->Send(
      Text<v1::LocalRequest>(
          Substitute("id: 1 execute { ops { gemm { a { $0 } b { $1 } } } }",
                     region.Tensor("shape: [8, 4000000] strides: [0, 0]"),
                     region.Tensor("shape: [4000000, 8] strides: [0, 0]")))
          .SerializeAsString());
  local->Send(
      Text<v1::LocalRequest>("id: 2 get_server_info {}").SerializeAsString());
  v1::LocalResponse first = local->Receive().value();
  EXPECT_EQ(daemon->Stop(), 0);
  const v1::LocalResponse product =
      first.id() == 1 ? first : local->Receive().value();
  EXPECT_EQ(ValuesOf(product.execute().results(0).outputs(0)).data,
            std::vector(64, 4e6));
  EXPECT_FALSE(std::filesystem::exists(daemon->socket_path()));
}

TEST_F(DaemonTest, ASecondDaemonIsRefusedAndADeadOnesSocketIsTakenOver) {
  Start();
  EXPECT_THAT(ErrorOf({"--devices", "cpu", "--listen", daemon->address()}),
              HasSubstr("cannot listen on " + daemon->address()));
  EXPECT_THAT(ErrorOf({"--devices", "cpu", "--listen", "127.0.0.1:0",
                       "--socket", daemon->socket_path()}),
              HasSubstr("another program is listening"));
  REMUL_ASSERT_OK(local->Call("get_server_info {}"));
  REMUL_ASSERT_OK(daemon->Restart());
  REMUL_ASSERT_OK(LocalWire(daemon->socket_path()).Call("get_server_info {}"));
}

TEST_F(DaemonTest, PortZeroPicksAFreePortAndNamesTheSocketAfterIt) {
  ChildProcess child =
      ChildProcess::Start("remuld",
                          {"--devices", "cpu", "--listen", "127.0.0.1:0"})
          .value();
  const std::string line = child.ReadLine(absl::Seconds(60)).value();
  ASSERT_THAT(line, ::testing::StartsWith("listening on 127.0.0.1:"));
  const std::string port = line.substr(line.rfind(':') + 1);
  wire.emplace("127.0.0.1:" + port);
  const std::string path = wire->Info().socket_path();
  EXPECT_THAT(path, ::testing::EndsWith("/" + port + ".sock"));
  local.emplace(path);
  ExpectServing();
  child.Signal(SIGTERM);
  EXPECT_EQ(child.Wait(), 0);
}

class PlanCacheTest : public DaemonTest {
 protected:
  ~PlanCacheTest() override {
    daemon.reset();
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
  }

  // What a daemon with this cache logs from its start to its end.
  std::string LogOfARun() {
    ::testing::internal::CaptureStderr();
    Start({"--plan-cache", path});
    ExpectServing();
    const int64_t tuned = wire->Info().devices(0).plans_tuned();
    const int status = daemon->Stop();
    std::string log = ::testing::internal::GetCapturedStderr();
    EXPECT_EQ(tuned, 0);
    EXPECT_EQ(status, 0) << log;
    return log;
  }

  const std::string path =
      Substitute("$0remuld-plans-$1.json", ::testing::TempDir(), getpid());
};

TEST_F(PlanCacheTest,
       AMissingFileIsNoFaultAndADamagedOneIsIgnoredWithAWarning) {
  const auto warns = ::testing::ContainsRegex("warning[^\n]*remuld-plans-");
  EXPECT_THAT(LogOfARun(), ::testing::Not(warns));
  for (const char* text : {"", R"({"version": 1, "pla)", "\xff\xfe plans", "[]",
                           R"({"version": "1"})", R"({"version": 999})"}) {
    std::ofstream(path) << text;
    EXPECT_THAT(LogOfARun(), warns) << text;
  }
}

TEST_F(PlanCacheTest, OneCandidateTurnsTuningOff) {
  for (const char* candidates : {"1", "4"}) {
    Start({"--tune-candidates", candidates, "--workspace", "4MiB"});
    const v1::GetServerInfoResponse info = wire->Info();
    // The CPU has only one algorithm.
    EXPECT_EQ(
        std::count(info.features().begin(), info.features().end(), "tuning"),
        candidates[0] == '1' || info.devices(0).kind() == "cpu" ? 0 : 1);
    ExpectServing();
  }
}

TEST_F(PlanCacheTest, AHotShapeIsTunedAndItsPlanOutlivesTheDaemon) {
  // The CPU has one algorithm, and so nothing to tune.
  server::RequireDevice(server::DeviceKind::kCuda);
  if (IsSkipped() || HasFailure()) return;
  const std::vector<std::string> flags = {"--devices", "cuda:0", "--plan-cache",
                                          path};
  const auto request = Text<v1::ExecuteRequest>(
      Substitute("ops { gemm { a { $0 } b { $0 } } }",
                 Inline(Filled({512, 512}, 1), DType::kF16)));
  const auto token = [&] {
    const v1::OutputResult d =
        wire->Execute(request).value().results(0).outputs(0);
    EXPECT_TRUE(server::SameValues(ValuesOf(d), Filled({512, 512}, 512)));
    return d.algorithm();
  };
  Start(flags);
  EXPECT_EQ(wire->Info().devices(0).plans_tuned(), 0);
  for (int run = 0; run < 10; ++run) token();
  ASSERT_TRUE(Eventually([&] {
    const v1::DeviceInfo device = wire->Info().devices(0);
    return device.plans_tuned() > 0 && device.plans_waiting() == 0;
  }));
  const std::string tuned = token();
  ASSERT_EQ(daemon->Stop(), 0);

  Start(flags);
  EXPECT_GT(wire->Info().devices(0).plans_tuned(), 0);
  EXPECT_EQ(token(), tuned);
}

}  // namespace
}  // namespace remul
