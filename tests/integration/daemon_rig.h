#ifndef REMUL_TESTS_INTEGRATION_DAEMON_RIG_H_
#define REMUL_TESTS_INTEGRATION_DAEMON_RIG_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/strings/substitute.h"
#include "common/mapping.h"
#include "tests/integration/wire_client.h"
#include "tests/support/daemon_process.h"
#include "tests/support/status_testing.h"

namespace remul {

// A real remuld, spoken to by both lanes without the client library.
class DaemonTest : public ::testing::Test {
 protected:
  using Stub = GrpcWire::Stub;
  using Code = absl::StatusCode;

  struct Region {
    float* floats() const { return reinterpret_cast<float*>(mapping.data()); }
    // The fields of a v1::Tensor of f32 in it.
    std::string Tensor(const std::string& layout) const {
      return absl::Substitute("layout { data_type: 1 $0 } region: '$1'", layout,
                              handle);
    }

    Mapping mapping;
    std::string handle;
  };

  void Start(std::vector<std::string> flags = {}) {
    daemon = DaemonProcess::Start(std::move(flags)).value();
    wire.emplace(daemon->address());
    local.emplace(daemon->socket_path());
  }

  // For tests that wait for a step of an endless product. On the CPU, scratch
  // memory is what bounds the copying in such a step.
  void StartWithShortSteps() { Start({"--device-memory", "256MiB"}); }

  static Region NewRegion(LocalWire& lane, int64_t bytes) {
    const UniqueFd fd = CreateSealedMemfd(bytes).value();
    return {Mapping::Shared(fd.get(), bytes).value(),
            lane.Register(fd.get()).value()};
  }

  int64_t OpenDescriptors() const {
    const std::filesystem::directory_iterator entries(
        absl::Substitute("/proc/$0/fd", daemon->pid()));
    return std::distance(begin(entries), end(entries));
  }

  // For what the daemon does in its own time. Gives up after a minute.
  static bool Eventually(absl::FunctionRef<bool()> holds) {
    for (int tries = 0; tries < 6000; ++tries) {
      if (holds()) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return false;
  }

  void ExpectServing() {
    const auto response = wire->Execute(absl::Substitute(
        "ops { gemm { a { $0 } b { $0 } } }", Inline({{2, 2}, {1, 2, 3, 4}})));
    REMUL_ASSERT_OK(response);
    EXPECT_EQ(ValuesOf(response->results(0).outputs(0)).data,
              (std::vector<double>{7, 10, 15, 22}));
  }

  std::unique_ptr<DaemonProcess> daemon;
  std::optional<GrpcWire> wire;
  std::optional<LocalWire> local;
};

}  // namespace remul

#endif  // REMUL_TESTS_INTEGRATION_DAEMON_RIG_H_
