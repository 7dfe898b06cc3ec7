#ifndef REMUL_TESTS_CLIENT_CPP_FIXTURE_H_
#define REMUL_TESTS_CLIENT_CPP_FIXTURE_H_

// The matrices here are f32 and hold small whole numbers, so that a product is
// exact however it is summed.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "remul/client.h"
#include "tests/support/daemon_process.h"
#include "tests/support/status_testing.h"

namespace remul {

using Floats = std::vector<float>;
using Code = absl::StatusCode;

void Fill(const MutableView& packed, uint32_t seed);
Array Numbers(const Dims& shape, uint32_t seed);
// In row-major order.
Floats Values(const View& view);
// `a` @ `b` + `beta` * `c` for two matrices, in row-major order.
Floats Times(const View& a, const View& b, float beta = 0,
             const Floats& c = {});

// Fail the test, and give nothing, where the call failed.
Floats Values(const absl::StatusOr<MatmulResult>& result);
Floats Values(const RemoteTensor& tensor);
inline Floats Values(const Array& array) { return Values(array.view()); }

template <typename T>
std::vector<T> Elements(const Array& array) {
  const std::span values(array.data<T>(), array.bytes() / sizeof(T));
  return {values.begin(), values.end()};
}

// Polls for what the server does in its own time. False after a long wait.
bool Eventually(const std::function<bool()>& condition);

inline void PrintTo(Transport transport, std::ostream* out) {
  *out << TransportName(transport);
}

// A daemon of the test's own, and a client on the lane that is the parameter.
class LaneTest : public testing::TestWithParam<Transport> {
 protected:
  void SetUp() override { Start({}); }
  // Replaces both. Call it inside ASSERT_NO_FATAL_FAILURE.
  void Start(std::vector<std::string> flags, ConnectOptions options = {});

  absl::StatusOr<Client> Connect(ConnectOptions options = {});
  // In plain memory, or from Empty().
  Array Make(bool shared, const Dims& shape, uint32_t seed);
  ServerInfo Info();

  std::unique_ptr<DaemonProcess> daemon;
  std::optional<Client> client;
};

#define REMUL_ON_BOTH_LANES(suite)                                        \
  INSTANTIATE_TEST_SUITE_P(                                               \
      Lanes, suite, testing::Values(Transport::kLocal, Transport::kGrpc), \
      testing::PrintToStringParamName())

}  // namespace remul

#endif  // REMUL_TESTS_CLIENT_CPP_FIXTURE_H_
