// Forks, signals and exit, each in a program of its own; see host_program.cc.

#include "tests/client/cpp/fixture.h"

namespace remul {
namespace {

class ProcessTest : public LaneTest {
 protected:
  void ExpectSuccess(const std::string& scenario) {
    REMUL_ASSERT_OK_AND_ASSIGN(
        ChildProcess program,
        ChildProcess::Start("host_program", {scenario, daemon->address(),
                                             TransportName(GetParam())}));
    REMUL_ASSERT_OK_AND_ASSIGN(const std::string output,
                               program.ReadAll(absl::Minutes(2)));
    EXPECT_EQ(output, "done\n");
    EXPECT_EQ(program.Wait(), 0);
  }
};
REMUL_ON_BOTH_LANES(ProcessTest);

TEST_P(ProcessTest, AChildGetsItsOwnResultsOrTheCause) {
  ExpectSuccess("forks");
}
TEST_P(ProcessTest, AChildConnectsAfterItsParentsClientHasEnded) {
  ExpectSuccess("fork-later");
}
TEST_P(ProcessTest, SignalsInterruptNothing) { ExpectSuccess("signals"); }
TEST_P(ProcessTest, TheClientsThreadsTakeNoSignal) { ExpectSuccess("sigwait"); }
TEST_P(ProcessTest, AStaticClientWorksUntilItIsDestroyed) {
  ExpectSuccess("static");
}
TEST_P(ProcessTest, ACallbackMayEndTheProgram) { ExpectSuccess("exit"); }

}  // namespace
}  // namespace remul
