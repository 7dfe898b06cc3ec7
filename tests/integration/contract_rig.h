#ifndef REMUL_TESTS_INTEGRATION_CONTRACT_RIG_H_
#define REMUL_TESTS_INTEGRATION_CONTRACT_RIG_H_

#include <gtest/gtest.h>

#include <deque>
#include <optional>
#include <string>

#include "remul/client.h"
#include "tests/server/reference.h"
#include "tests/server/test_devices.h"
#include "tests/support/status_testing.h"

namespace remul {

using server::DeviceKind;
using server::Filled;
using server::Matches;
using server::RandomValues;
using server::Values;

// A server in this process, and the lane to it.
struct Rig {
  DeviceKind kind;
  // Tiny steps and a few MiB of device memory.
  bool tiny;
  Transport lane;
};

inline void PrintTo(const Rig& rig, std::ostream* out) {
  *out << server::KindName(rig.kind) << (rig.tiny ? " with tiny steps, " : ", ")
       << TransportName(rig.lane);
}

// How a matrix lies in the array that holds it.
enum class Order : uint8_t {
  kRows,
  kColumns,
  kWideRows,
  kWideColumns,
  kOffsetByOne,
  kSparse
};
// Where that array is.
enum class Home : uint8_t { kPlain, kShared, kStored };

// The contract suite: what every device must compute, on every lane.
class ContractTest : public ::testing::TestWithParam<Rig> {
 public:
  // A view into a larger array whose other elements are NaN.
  struct Placed {
    Array* whole;
    MutableView view;
  };

  void SetUp() override;

  const std::string& address() const;
  Client& client() const;

  // These last until ReleaseArrays or the end of the test. Small shared ones
  // are
  // cut from one array, as each would cost a region.
  Placed Place(const Values& values, DType dtype, Order order = Order::kRows,
               bool shared = false);
  Operand Input(const Values& values, DType dtype, Order order = Order::kRows,
                Home home = Home::kPlain);
  void ReleaseArrays();

  static Values Read(const View& view);
  // The product's values, or a test failure and none.
  Values Multiply(const Operand& a, const Operand& b,
                  const MatmulOptions& options = {});

  std::mt19937& random() { return random_; }

 private:
  std::deque<Array> arrays_;
  int64_t shared_used_ = 0;
  std::mt19937 random_{2026};
};

}  // namespace remul

#endif  // REMUL_TESTS_INTEGRATION_CONTRACT_RIG_H_
