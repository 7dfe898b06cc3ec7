#include "server/scheduler/scheduler.h"

#include <future>
#include <thread>

#include "tests/server/jobs_fixture.h"

namespace remul::server {
namespace {

using ::testing::SizeIs;

class MergeTest : public JobsTest,
                  public ::testing::WithParamInterface<DeviceKind> {
  void SetUp() override {
    RequireDevice(GetParam());
    if (!IsSkipped() && !HasFailure()) Open(GetParam());
  }
};

TEST_P(MergeTest, RowsAgainstOneStoredMatrixRunAsOne) {
  const Values b = RandomValues(kType, {67, 69}, random);
  const View stored = Stored(b);
  Executor executor(*store->heaps[0]);
  for (const size_t count : {2, 17, 128}) {
    std::vector<Call> calls;
    while (calls.size() < count)
      calls.push_back(NewCall(1 + std::ssize(calls) % 3, b, stored));
    ASSERT_EQ(RunMerged(executor, calls), count);
    for (const Call& call : calls) EXPECT_TRUE(IsRight(call));
  }
}

TEST_P(MergeTest, EqualShapesRunAsOneBatchOnAGpu) {
  std::vector<Call> calls;
  while (calls.size() < 40) {
    const Values b = RandomValues(kType, {9, 5}, random);
    calls.push_back(NewCall(3, b, OnHost(b)));
  }
  Executor executor(*store->heaps[0]);
  const size_t merged = RunMerged(executor, calls);
  EXPECT_EQ(merged, GetParam() == DeviceKind::kCpu ? 1 : 40);
  for (size_t i = 0; i < merged; ++i) EXPECT_TRUE(IsRight(calls[i]));
}

TEST_P(MergeTest, SearchesOfOneStoredMatrixRunAsOne) {
  const Values b = RandomIntegers({16, 9001}, -3, 3, random);
  const View stored = Stored(b);
  std::vector<Call> calls;
  std::vector<View> indices;
  while (calls.size() < 9) {
    const Dims best = {1 + std::ssize(calls) % 2, 5};
    Call& call =
        calls.emplace_back(Call{RandomIntegers({best[0], 16}, -3, 3, random), b,
                                OnHost(Filled(best, 7))});
    const Layout layout = Layout::Create(DType::kI64, best).value();
    indices.push_back(
        {layout, {.host = store->staging.Take(layout.bytes()).value()}});
    JobBuilder builder(*store, 0, {});
    REMUL_ASSERT_OK(builder.AddTopK({}, Task(OnHost(call.a), stored),
                                    {call.d, indices.back()}));
    call.job = Build(builder);
  }
  Executor executor(*store->heaps[0]);
  ASSERT_EQ(RunMerged(executor, calls), calls.size());
  for (size_t i = 0; i < calls.size(); ++i) {
    const auto [values, places] =
        Largest(Evaluate({calls[i].a, b, kType, kType}), 5);
    EXPECT_TRUE(SameValues(Written(calls[i]), values));
    EXPECT_TRUE(SameValues(
        ReadValues(DType::kI64, places.shape, {}, indices[i].source.host.get()),
        places));
  }
}

INSTANTIATE_TEST_SUITE_P(, MergeTest,
                         ::testing::Values(DeviceKind::kCpu, DeviceKind::kFake,
                                           DeviceKind::kCuda),
                         [](const auto& test) { return KindName(test.param); });

TEST_F(JobsTest, ManySmallCallsCostThreeLaunchesAndNothingElse) {
  Open(DeviceKind::kFake);
  const Values b = RandomValues(kType, {64, 64}, random);
  const View stored = Stored(b);
  Executor executor(*store->heaps[0]);
  const auto counts = [&] {
    const FakeDevice::Counts& now = fake().counts();
    return std::array<int, 5>{now.allocations, now.pins, now.plans, now.copies,
                              now.gemms};
  };
  // The first makes the plan that the others' rows are rounded up to.
  for (const size_t count : {100, 97, 112}) {
    auto expected = counts();
    expected[2] += count == 100 ? 1 : 0;
    expected[3] += 2;
    expected[4] += 1;
    std::vector<Call> calls;
    while (calls.size() < count) calls.push_back(NewCall(1, b, stored));
    EXPECT_EQ(RunMerged(executor, calls), count);
    EXPECT_EQ(counts(), expected);
  }
}

TEST_F(JobsTest, OnlyWantedJobsOfOneTenantMatrixAndOptionsMerge) {
  Open(DeviceKind::kFake);
  const Values b = RandomValues(kType, {8, 8}, random);
  const View stored = Stored(b);
  const View other = Stored(b);
  const Time now = Clock::now();
  for (const bool merge : {true, false}) {
    JobQueue queue(Track::kExpress, fake().traits(), merge);
    queue.Push(NewCall(1, b, stored).job);
    queue.Push(NewCall(1, b, other).job);
    queue.Push(NewCall(1, b, stored, {.tenant = static_cast<Tenant>(7)}).job);
    queue.Push(NewCall(1, b, stored, {}, 2).job);
    queue.Push(
        NewCall(1, b, stored, {}, 1, {.activation = Activation::kRelu}).job);
    queue.Push(NewCall(1, b, stored, {}, 1, {.deterministic = true}).job);
    queue.Push(NewCall(1, b, stored, {}, 1, {.algorithm = 0}).job);
    queue.Push(NewCall(1, b, stored, {.deadline = now}).job);
    queue.Push(NewCall(1, b, stored).job);
    EXPECT_THAT(queue.Pop(now), SizeIs(merge ? 2 : 1));
    JobQueue::Jobs late;
    queue.TakeIf([&](const Job& job) { return !job.caller.Check(now).ok(); },
                 late);
    EXPECT_THAT(late, SizeIs(1));
  }
}

TEST_F(JobsTest, AFullQueueRefusesAndAnIdleDeviceIsChosen) {
  Open(DeviceKind::kFake, {.queue_depth = 2});
  Scheduler scheduler(*store, {});
  fake().faults().stalled = true;
  const auto admit = [&] {
    std::unique_ptr<Job> job = NewCall(false).job;
    job->admission = scheduler.Admit({}, 0, 0).value();
    return Submit(scheduler, std::move(job));
  };
  auto first = admit();
  auto second = admit();
  EXPECT_THAT(scheduler.Admit({}, 0, 0),
              FailsWith(absl::StatusCode::kResourceExhausted, "--queue-depth"));
  REMUL_ASSERT_OK(scheduler.Admit({Tenant::kFirstNamed}, 0, 0));
  EXPECT_EQ(scheduler.ChooseDevice({}, {}).value(), 1);
  fake().faults().stalled = false;
  REMUL_ASSERT_OK(first.get().status);
  REMUL_ASSERT_OK(second.get().status);
  EXPECT_EQ(scheduler.ChooseDevice({}, {}).value(), 0);
}

TEST_F(JobsTest, AQueueFullOfLongWorkStillAdmitsSmallWork) {
  Open(DeviceKind::kFake, {.queue_time = std::chrono::seconds(4)});
  Scheduler scheduler(*store, {});
  std::array<Admission, 4> held;
  for (Admission& one : held) one = scheduler.Admit({}, 0, 100).value();
  EXPECT_THAT(scheduler.Admit({}, 0, 1),
              FailsWith(absl::StatusCode::kResourceExhausted, "--queue-ms"));
  REMUL_ASSERT_OK(scheduler.Admit({}, 0, 1e-6));
}

TEST_F(JobsTest, ThreadsMaySubmitCancelAndReadStatsAtOnce) {
  Open(DeviceKind::kCpu);
  const Values b = RandomValues(kType, {16, 16}, random);
  const View stored = Stored(b);
  std::array<std::atomic<bool>, 4> cancelled{};
  std::array<std::vector<Call>, 4> calls;
  for (uint32_t i = 0; i < 200; ++i) {
    const Caller caller{.tenant = Tenant{1 + i % 3},
                        .cancelled = &cancelled[i % 4]};
    calls[i % 4].push_back(NewCall(2, b, stored, caller));
  }
  Scheduler scheduler(*store, {});
  std::vector<std::jthread> threads(calls.size());
  for (size_t t = 0; t < threads.size(); ++t) {
    threads[t] = std::jthread([&, t] {
      for (Call& call : calls[t]) {
        auto result = Submit(scheduler, std::move(call.job));
        EXPECT_LE(scheduler.Stats(0).jobs, 4);
        if (t == 0 && &call == &calls[t][25]) cancelled[t] = true;
        const absl::Status status = result.get().status;
        EXPECT_TRUE(status.ok() ? static_cast<bool>(IsRight(call))
                                : cancelled[t] && absl::IsCancelled(status))
            << status;
      }
    });
  }
}

TEST_F(JobsTest, ACancelledJobLeavesTheQueueUnrunWhileTheDeviceIsBusy) {
  Open(DeviceKind::kFake);
  Scheduler scheduler(*store, {.merge = false});
  fake().faults().stalled = true;
  [[maybe_unused]] auto first = Submit(scheduler, NewCall(false).job);
  auto second = Submit(scheduler, NewCall(false).job);
  std::atomic<bool> cancelled = false;
  Call call = NewCall(false, {.cancelled = &cancelled});
  auto third = Submit(scheduler, std::move(call.job));
  cancelled = true;
  EXPECT_TRUE(absl::IsCancelled(third.get().status));
  fake().faults().stalled = false;
  REMUL_ASSERT_OK(second.get().status);
  EXPECT_EQ(Written(call).data, std::vector(16, 7.0));
}

TEST_F(JobsTest, AnInlinePollerRunsJobsUntilItStopsOrFallsSilent) {
  Open(DeviceKind::kFake);
  Scheduler scheduler(*store, {});
  InlinePoller poller = scheduler.NewInlinePoller();
  // Tells whether this thread ended the job. `leave` is its last act for it.
  const auto run = [&](const std::function<void()>& leave) {
    Call call = NewCall(false);
    std::atomic<std::thread::id> ender;
    call.job->done = [&](const Result&) { ender = std::this_thread::get_id(); };
    fake().faults().stalled = true;
    scheduler.Submit(std::move(call.job));
    poller.Poll(Clock::now());
    if (leave) leave();
    fake().faults().stalled = false;
    while (ender == std::thread::id())
      leave ? std::this_thread::yield() : poller.Poll(Clock::now());
    EXPECT_TRUE(IsRight(call));
    return ender == std::this_thread::get_id();
  };
  for (int round = 0; round < 20; ++round) {
    // The worker takes over whenever this thread is held up.
    int tries = 0;
    while (!run(nullptr)) ASSERT_LT(++tries, 1000);
    EXPECT_FALSE(run([&] { poller.Stop(); }));
    EXPECT_FALSE(run([] {}));
  }
}

TEST_F(JobsTest, AnInlinePollerDoesNotHoldUpDraining) {
  Open(DeviceKind::kFake);
  for (int round = 0; round < 20; ++round) {
    Scheduler scheduler(*store, {});
    const std::jthread thread([&](const std::stop_token& stop) {
      InlinePoller poller = scheduler.NewInlinePoller();
      while (!stop.stop_requested()) poller.Poll(Clock::now());
    });
    std::array calls = {NewCall(false), NewCall(false)};
    REMUL_ASSERT_OK(Submit(scheduler, std::move(calls[0].job)).get().status);
    auto last = Submit(scheduler, std::move(calls[1].job));
    scheduler.Drain(Time::max());
    REMUL_ASSERT_OK(last.get().status);
    for (const Call& call : calls) EXPECT_TRUE(IsRight(call));
  }
}

TEST_F(JobsTest, JobsWaitForScratchThatAnotherHolds) {
  Open(DeviceKind::kFake, {.device_bytes = 24 * kMiB});
  Scheduler scheduler(*store, {});
  std::array calls = {NewCall(true), NewCall(true)};
  auto first = Submit(scheduler, std::move(calls[0].job));
  REMUL_ASSERT_OK(Submit(scheduler, std::move(calls[1].job)).get().status);
  REMUL_ASSERT_OK(first.get().status);
  for (const Call& call : calls) EXPECT_TRUE(IsRight(call));
}

TEST_F(JobsTest, AFailedAllocationOrLaunchFailsItsJobAloneAndLeaksNothing) {
  Open(DeviceKind::kFake);
  const int64_t used = store->heaps[0]->Used();
  Scheduler scheduler(*store, {});
  for (std::atomic<bool>* fault :
       {&fake().faults().allocation, &fake().faults().launch}) {
    *fault = true;
    EXPECT_THAT(Submit(scheduler, NewCall(true).job).get().status.ToString(),
                ::testing::HasSubstr("on command"));
    *fault = false;
    EXPECT_EQ(store->heaps[0]->Used(), used);
    EXPECT_EQ(store->budget.Used(store->queued), 0);
  }
  Call call = NewCall(false);
  REMUL_ASSERT_OK(Submit(scheduler, std::move(call.job)).get().status);
  EXPECT_TRUE(IsRight(call));
}

TEST_F(JobsTest, ALostDeviceFailsEveryJobAndIsReported) {
  Open(DeviceKind::kFake);
  std::promise<absl::Status> reported;
  Scheduler scheduler(
      *store,
      {.merge = false, .on_device_lost = [&](const absl::Status& status) {
         reported.set_value(status);
       }});
  fake().faults().stalled = true;
  std::vector<std::future<Result>> results;
  while (results.size() < 6)
    results.push_back(Submit(scheduler, NewCall(results.size() == 1).job));
  fake().faults().lost = true;
  EXPECT_THAT(reported.get_future().get(),
              FailsWith(absl::StatusCode::kUnavailable, "device 0 is lost"));
  results.push_back(Submit(scheduler, NewCall(false).job));
  for (auto& result : results)
    EXPECT_THAT(result.get().status,
                FailsWith(absl::StatusCode::kUnavailable, "on command"));
}

}  // namespace
}  // namespace remul::server
