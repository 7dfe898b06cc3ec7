#ifndef REMUL_TESTS_INTEGRATION_CONTRACT_RIG_H_
#define REMUL_TESTS_INTEGRATION_CONTRACT_RIG_H_

#include <gtest/gtest.h>

#include <complex>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "remul/client.h"
#include "tests/server/reference.h"
#include "tests/server/test_devices.h"
#include "tests/support/status_testing.h"

namespace remul {

using server::DeviceKind;
using server::Evaluate;
using server::Expected;
using server::Filled;
using server::Matches;
using server::RandomIntegers;
using server::RandomValues;
using server::SameValues;
using server::Values;

using Types = ServerInfo::GemmTypes;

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

// Of the two operands, after their transposes.
struct Shapes {
  Dims a;
  Dims b;
};
inline Shapes Mnk(int64_t m, int64_t n, int64_t k) { return {{m, k}, {k, n}}; }

enum class Scales : uint8_t {
  kNone,
  kScalar,
  kRows,
  kColumns,
  kBoth,
  // Both, and different for each matrix of a batch.
  kBatched
};

// What a random product has beside its operands, as far as its types allow.
struct Recipe {
  bool c = false;
  bool bias = false;
  Activation activation = Activation::kNone;
  Scales scales = Scales::kNone;
  // Numbers so short that no device rounds before the last step.
  bool exact = false;
};

// The values that go into one product.
struct Problem {
  // For the messages of failures.
  std::string ToString() const;

  Types types;
  Values a;
  Values b;
  std::complex<double> alpha = 1;
  std::complex<double> beta = 0;
  std::optional<Values> c;
  std::optional<Values> bias;
  DType bias_type = DType::kF32;
  Activation activation = Activation::kNone;
  std::optional<Values> scale_a;
  std::optional<Values> scale_b;
  Precision precision = Precision::kFull;
};

// What `op` does to an operand. Doing it twice undoes it.
Values Apply(Transpose op, const Values& values);

// The contract suite: what every device must compute, on every lane.
class ContractTest : public ::testing::TestWithParam<Rig> {
 public:
  // A view into a larger array whose other bytes are 0xff: NaN, for floats.
  struct Placed {
    Array* whole;
    MutableView view;
  };

  void SetUp() override;

  const std::string& address() const;
  Client& client() const;
  // A client of another server, whose device is the CPU.
  static Client& cpu_client();
  // The products that the device offers.
  const std::vector<Types>& offered() const;

  // These last until ReleaseArrays or the end of the test. Small shared ones
  // are cut from one array, as each would cost a region.
  Placed Place(const Values& values, DType dtype, Order order = Order::kRows,
               bool shared = false);
  Operand Input(const Values& values, DType dtype, Order order = Order::kRows,
                Home home = Home::kPlain);
  // In a random order, and in one of the first `homes` homes.
  Operand AnyInput(const Values& values, DType dtype, int homes = 3);
  // A random destination: a new array, a view, or the server.
  OutputOptions AnyOutput(const Dims& shape, DType dtype);
  void ReleaseArrays();

  Problem RandomProblem(const Types& types, const Shapes& shapes,
                        const Recipe& recipe = {});
  Recipe RandomRecipe();
  // All of `problem` but its operands, each tensor placed by AnyInput.
  MatmulOptions OptionsOf(const Problem& problem, int homes = 3);
  // Refers to `problem`.
  Expected ExpectedOf(const Problem& problem) const;

  static Values Read(const View& view);
  // Wherever it went. `out` is the view that was given for it, if any.
  static Values Read(const OutputResult& result,
                     const std::optional<MutableView>& out = {});
  // The product's values, or a test failure and none.
  Values Multiply(const Operand& a, const Operand& b,
                  const MatmulOptions& options = {});
  // The same, with everything placed by AnyInput.
  Values Multiply(const Problem& problem, int homes = 3);

  // Submits them all, and then waits for them. A fake device stands still until
  // several are queued, so that those which can merge do.
  std::vector<absl::StatusOr<MatmulResult>> RunAtOnce(
      const std::vector<Product>& products);
  // Has the fake devices stand still, or go on.
  static void StallFakes(bool stalled);
  // How many products the fake devices have launched.
  static int FakeLaunches();
  // How many of those have selected as well.
  static int FakeSelectingLaunches();

  std::mt19937& random() { return random_; }
  int Draw(int choices) { return static_cast<int>(random_() % choices); }
  // Shares a long sweep between the two lanes: each call is true on just one.
  bool TakesTurn();

 private:
  std::deque<Array> arrays_;
  int64_t shared_used_ = 0;
  std::mt19937 random_{2026};
  std::mt19937 turns_{1};
};

}  // namespace remul

#endif  // REMUL_TESTS_INTEGRATION_CONTRACT_RIG_H_
