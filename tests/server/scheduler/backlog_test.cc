#include "server/scheduler/backlog.h"

#include "tests/server/jobs_fixture.h"

namespace remul::server {
namespace {

using std::chrono::microseconds;

// Plays the device, with a time of its own.
class BacklogTest : public JobsTest {
 protected:
  BacklogTest() {
    Open(DeviceKind::kFake);
    backlog.emplace(fake().traits(), /*merge=*/false);
  }

  void Push(const Credential& who, int count, double steps = 1,
            Track track = Track::kBulk) {
    for (int i = 0; i < count; ++i) {
      auto job = NewCall(false, {.tenant = who.tenant, .credential = &who}).job;
      job->cost->seconds = steps * fake().traits().step_seconds;
      backlog->Push(std::move(job), track);
    }
  }

  Line* Next(Track track = Track::kBulk) {
    return backlog->Next(track, [](const Line&) { return false; });
  }

  std::unique_ptr<Job> Serve() {
    Line& line = *Next();
    backlog->Served(line);
    return std::move(line.queue.Pop(Clock::now())[0]);
  }

  Credential light{Tenant{2}, 1};
  Credential heavy{Tenant{3}, 3};
  std::optional<Backlog> backlog;
};

TEST_F(BacklogTest, DeviceTimeFollowsWeightsWhateverTheStepsCost) {
  Push(light, 500);
  Push(heavy, 500);
  std::array<double, 2> time{};
  for (int turn = 0; turn < 500; ++turn) {
    const Tenant tenant = Serve()->caller.tenant;
    const int cost = tenant == light.tenant ? 2000 : 700;
    backlog->Charge(tenant, microseconds(cost));
    time[tenant == heavy.tenant ? 1 : 0] += cost;
  }
  EXPECT_NEAR(time[1] / time[0], 3, 0.1);
}

TEST_F(BacklogTest, TimeLeftUnusedIsNotSavedUp) {
  Push(heavy, 300);
  for (int turn = 0; turn < 299; ++turn)
    backlog->Charge(Serve()->caller.tenant, microseconds(2000));
  Push(light, 100);
  int turns = 0;
  for (; Serve()->caller.tenant == light.tenant; ++turns)
    backlog->Charge(light.tenant, microseconds(2000));
  EXPECT_GT(turns, 0);
  EXPECT_LT(turns, 12);
}

TEST_F(BacklogTest, AShortJobPassesItsTenantsLongOnes) {
  Push(light, 10, 1000);
  Serve();
  Push(light, 1);
  EXPECT_EQ(Serve()->cost->seconds, fake().traits().step_seconds);
}

TEST_F(BacklogTest, SmallCallsGiveNoShareBeyondTheWeight) {
  Push(light, 1, 0.01, Track::kExpress);
  Push(heavy, 1);
  EXPECT_NE(Next(Track::kExpress), nullptr);
  backlog->Charge(light.tenant, std::chrono::seconds(1));
  EXPECT_EQ(Next(Track::kExpress), nullptr);
  Serve();
  EXPECT_NE(Next(Track::kExpress), nullptr);
}

}  // namespace
}  // namespace remul::server
