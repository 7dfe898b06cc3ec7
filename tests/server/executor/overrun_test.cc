// Steps that take longer than their estimates, by a clock of the test's.

#include <cmath>

#include "server/executor/ops/program/capture_cache.h"
#include "tests/server/jobs_fixture.h"

namespace remul::server {
namespace {

constexpr double kStep = 2e-3;

// Gives the times of the steps of `estimate` seconds of work.
template <typename TimeOf>
std::vector<double> Play(StepHistory& history, double estimate,
                         TimeOf time_of) {
  std::vector<double> times;
  for (double left = estimate; left > 1e-12;) {
    const double step = std::min({left, kStep, history.most_estimate()});
    history.AddStep(step, times.emplace_back(time_of(step)));
    left -= step;
  }
  return times;
}

TEST(StepHistoryTest, AWrongEstimateCostsOneLongStepOfOneJob) {
  StepHistory history(kStep);
  const auto slow = [](double estimate) { return 25 * estimate; };
  const auto long_steps = [&] {
    return absl::c_count_if(Play(history, 2 * kStep, slow),
                            [](double time) { return time > 2 * kStep; });
  };
  EXPECT_EQ(long_steps(), 1);
  EXPECT_EQ(long_steps(), 0);
}

TEST(StepHistoryTest, StepsGrowAgainAfterAStall) {
  StepHistory history(kStep);
  history.AddStep(kStep, 1);
  Play(history, 2 * kStep, [](double estimate) { return estimate; });
  EXPECT_GE(history.most_estimate(), kStep);
}

TEST(StepHistoryTest, ItStopsCuttingIfThatDoesNotShortenSteps) {
  StepHistory history(kStep);
  EXPECT_LT(
      Play(history, 100 * kStep, [](double) { return 10 * kStep; }).size(),
      104);
}

class OverrunTest : public JobsTest {
 protected:
  void SetUp() override { Open(DeviceKind::kFake); }

  static JobQueue::Jobs Alone(std::unique_ptr<Job> job) {
    JobQueue::Jobs jobs;
    jobs.push_back(std::move(job));
    return jobs;
  }

  // Lets the steps on the device take so long.
  void Pass(Executor& executor, double seconds) {
    fake().faults().stalled = true;
    REMUL_ASSERT_OK(executor.Poll(now));
    now += FromSeconds(seconds);
    REMUL_ASSERT_OK(executor.Poll(now));
    fake().faults().stalled = false;
    while (!executor.idle()) REMUL_ASSERT_OK(executor.Poll(now));
  }

  // The rest takes no time.
  void RunToEnd(Executor& executor, server::Run& run) {
    while (!run.finished()) {
      if (run.wants_steps() && executor.HasRoom(run.track()) &&
          !executor.MustWait(run))
        executor.Step(run, now);
      REMUL_ASSERT_OK(executor.Poll(now));
    }
    executor.Release(run);
    EXPECT_FALSE(run.failed());
  }

  // Runs a job's ops on the bulk streams, with steps cut short at random.
  void RunCutAtRandom(const Job& job) {
    Device& device = fake();
    PlanCache plans(device, std::make_shared<TunedPlans>());
    CaptureCache captures;
    for (const Op& op : job.work->ops) {
      const auto steps =
          CutOp(op, device.traits(), random() % 2 == 0 ? kGiB : 48 * kKiB)
              .value();
      const auto scratch =
          store->heaps[0]->AllocateScratch({}, steps->scratch_bytes()).value();
      RunMarks marks;
      Emulator emulator;
      double total = 0;
      while (!steps->done()) {
        Stages stages(device, Track::kBulk, marks);
        StepContext context{device,
                            plans,
                            captures,
                            emulator,
                            stages,
                            scratch->data(),
                            std::pow(0.5, random() % 7)};
        total += steps->IssueNext(context).value();
        REMUL_ASSERT_OK(stages.Finish());
      }
      EXPECT_NEAR(total, 1, 1e-9);
      while (device.Reached(Stream::kCompute).value() < marks.issued.compute ||
             device.Reached(Stream::kDownload).value() <
                 marks.issued.download) {
      }
    }
  }

  View NewIndices(const Dims& shape) {
    const Layout layout = Layout::Create(DType::kI64, shape).value();
    return {layout, {.host = store->staging.Take(layout.bytes()).value()}};
  }

  static void ExpectBest(const Values& scores, const TopKViews& best) {
    const auto [values, places] = Largest(scores, 3);
    EXPECT_TRUE(SameValues(
        ReadValues(kType, values.shape, {}, best.values.source.host.get()),
        values));
    EXPECT_TRUE(SameValues(ReadValues(DType::kI64, places.shape, {},
                                      best.indices.source.host.get()),
                           places));
  }

  Time now = Clock::now();
};

TEST_F(OverrunTest, OpsOfEveryKindMayBeCutShortAnywhere) {
  for (int trial = 0; trial < 24; ++trial) {
    const auto size = [&](int most) {
      return static_cast<int64_t>(3 + random() % most);
    };
    const int64_t batch = trial % 2 == 0 ? 1 : size(5), m = size(30),
                  n = size(70), k = size(20);
    SCOPED_TRACE(::testing::Message()
                 << batch << " of " << m << " x " << n << " x " << k);
    const Values a = RandomIntegers({batch, m, k}, -2, 2, random);
    const Values b = RandomIntegers({batch, k, n}, -2, 2, random);
    const Values scores = Evaluate({a, b, kType, kType});
    const GemmTask task =
        Task(OnHost(a), trial % 3 == 0 ? Stored(b) : OnHost(b));
    const View d = OnHost(Filled(scores.shape, 7));
    const View copied = OnHost(Filled(scores.shape, 7));
    const auto new_best = [&] {
      return TopKViews{OnHost(Filled({batch, m, 3}, 7)),
                       NewIndices({batch, m, 3})};
    };
    const TopKViews fused = new_best();
    const TopKViews plain = new_best();

    JobBuilder builder(*store, 0, {});
    REMUL_ASSERT_OK(builder.AddGemm({}, task, d));
    REMUL_ASSERT_OK(builder.AddCopy(OnHost(scores), copied));
    REMUL_ASSERT_OK(builder.AddTopK({}, task, fused));
    REMUL_ASSERT_OK(builder.AddTopK(OnHost(scores), plain));
    RunCutAtRandom(*Build(builder));
    for (const View& view : {d, copied})
      EXPECT_TRUE(SameValues(
          ReadValues(kType, scores.shape, {}, view.source.host.get()), scores));
    ExpectBest(scores, fused);
    ExpectBest(scores, plain);
  }
}

TEST_F(OverrunTest,
       ASmallJobThatOverrunsSendsItsTenantsLikeOnesToTheBulkTrack) {
  Executor executor(*store->heaps[0]);
  const auto track = [&](Tenant tenant) {
    return executor.TrackOf(*NewCall(false, {tenant}).job);
  };
  server::Run first(Alone(NewCall(false).job), Track::kExpress);
  executor.Step(first, now);
  EXPECT_TRUE(executor.MustWait(*NewCall(false).job));
  EXPECT_FALSE(executor.MustWait(*NewCall(false, {Tenant::kFirstNamed}).job));
  Pass(executor, 10 * kStep);
  EXPECT_EQ(track(Tenant::kDefault), Track::kBulk);
  EXPECT_EQ(track(Tenant::kFirstNamed), Track::kExpress);

  Call call = NewCall(false);
  server::Run quick(Alone(std::move(call.job)), Track::kBulk);
  RunToEnd(executor, quick);
  EXPECT_TRUE(IsRight(call));
  EXPECT_EQ(track(Tenant::kDefault), Track::kExpress);
}

TEST_F(OverrunTest, ARunThatLeavesTheExpressTrackKeepsItsScratch) {
  // So that its inputs stay in their windows for several tiles.
  fake().mutable_traits().half_flops = 2e8;
  const int64_t used = store->heaps[0]->Used();
  Executor executor(*store->heaps[0]);
  const Values b = RandomValues(kType, {32, 160}, random);
  Call slow = NewCall(160, b, OnHost(b));
  slow.job->cost->seconds = 1e-5;
  server::Run run(Alone(std::move(slow.job)), Track::kExpress);
  ASSERT_TRUE(executor.Step(run, now));
  ASSERT_TRUE(executor.MustWait(run));
  Pass(executor, kStep);
  EXPECT_FALSE(executor.Step(run, now));
  EXPECT_EQ(run.track(), Track::kBulk);

  Call other = NewCall(40, b, OnHost(b));
  server::Run passing(Alone(std::move(other.job)), Track::kExpress);
  RunToEnd(executor, passing);
  RunToEnd(executor, run);
  EXPECT_TRUE(IsRight(other));
  EXPECT_TRUE(IsRight(slow));
  EXPECT_EQ(store->heaps[0]->Used(), used);
}

TEST_F(OverrunTest, ASmallCallPassesAJobThatWasTakenForSmall) {
  Scheduler scheduler(*store, {});
  JobBuilder builder(*store, 0, {Tenant::kFirstNamed});
  std::vector<Call> parts;
  while (parts.size() < 40) {
    const Values b = RandomValues(kType, {8, 1 + std::ssize(parts)}, random);
    parts.push_back(AddCall(builder, 2, b, OnHost(b)));
  }
  std::unique_ptr<Job> hog = Build(builder);
  hog->cost = {.seconds = 1e-6, .worst_seconds = 1e-6};
  Call small = NewCall(false);
  std::promise<int> gemms_before_small;
  small.job->done = [&](const Result&) {
    gemms_before_small.set_value(fake().counts().gemms);
  };

  fake().faults().stalled = true;
  auto hog_result = Submit(scheduler, std::move(hog));
  while (!scheduler.Stalled(FromSeconds(kStep))) std::this_thread::yield();
  scheduler.Submit(std::move(small.job));
  fake().faults().stalled = false;
  EXPECT_LT(gemms_before_small.get_future().get(), 30);
  REMUL_ASSERT_OK(hog_result.get().status);
  EXPECT_TRUE(IsRight(small));
  for (const Call& part : parts) EXPECT_TRUE(IsRight(part));
  EXPECT_FALSE(scheduler.Stalled({}));
}

}  // namespace
}  // namespace remul::server
