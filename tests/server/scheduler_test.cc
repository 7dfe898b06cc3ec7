#include "server/scheduler/scheduler.h"

#include <future>

#include "server/job/job_builder.h"
#include "tests/server/fake_device.h"
#include "tests/server/reference.h"
#include "tests/server/test_devices.h"
#include "tests/support/status_testing.h"

namespace remul::server {
namespace {

using ::testing::SizeIs;

constexpr DType kType = DType::kBF16;

// Builds jobs by hand, for two devices of one kind.
class JobsTest : public ::testing::Test {
 protected:
  struct Call {
    Values a;
    Values b;
    View d;
    std::unique_ptr<Job> job;
  };

  void Open(DeviceKind kind, const Limits& limits = {}) {
    for (auto& device : devices) device = OpenTestDevice(kind).value();
    store = Store::Create(devices, limits).value();
  }

  FakeDevice& fake() { return static_cast<FakeDevice&>(*devices[0]); }

  View OnHost(const Values& values) {
    const Layout layout = Layout::Create(kType, values.shape).value();
    View view{layout, {.host = store->staging.Take(layout.bytes()).value()}};
    WriteValues(values, kType, {}, view.source.host.get());
    return view;
  }

  View Stored(const Values& values) {
    const View host = OnHost(values);
    View view{host.layout, {.tensor = store->NewTensor(host.layout)}};
    JobBuilder builder(*store, 0, {});
    EXPECT_EQ(view.source.tensor->Allocate(Tenant::kDefault, builder.heap()),
              absl::OkStatus());
    EXPECT_EQ(builder.AddCopy(host, view), absl::OkStatus());
    builder.ClearPadding(*view.source.tensor);
    Scheduler scheduler(*store, {});
    EXPECT_EQ(Submit(scheduler, std::move(builder).Build()).get().status,
              absl::OkStatus());
    return view;
  }

  Call NewCall(int64_t rows, const Values& b, const View& b_view,
               const Caller& caller = {}, double alpha = 1) {
    Call call{RandomValues(kType, {rows, b.shape[0]}, random), b,
              OnHost(Filled({rows, b.shape[1]}, 7))};
    const View a = OnHost(call.a);
    JobBuilder builder(*store, 0, caller);
    EXPECT_EQ(builder.Reserve(1, 0), absl::OkStatus());
    EXPECT_EQ(builder.AddGemm(
                  GemmDesc::Create({a.layout, b_view.layout, {}, kType, alpha})
                      .value(),
                  a.source, b_view.source, {}, call.d),
              absl::OkStatus());
    call.job = std::move(builder).Build();
    return call;
  }

  // Large enough for the bulk track, or else small.
  Call NewCall(bool large, const Caller& caller = {}) {
    const Values b = RandomValues(kType, {8, large ? 3000 : 8}, random);
    return NewCall(large ? 3000 : 2, b, OnHost(b), caller);
  }

  static Values Written(const Call& call) {
    return ReadValues(kType, call.d.layout.shape(), {},
                      call.d.source.host.get());
  }
  static ::testing::AssertionResult IsRight(const Call& call) {
    return Matches(Written(call), {call.a, call.b, kType, kType});
  }

  static std::future<Result> Submit(Scheduler& scheduler,
                                    std::unique_ptr<Job> job) {
    std::promise<Result> promise;
    std::future<Result> future = promise.get_future();
    job->done = [promise = std::move(promise)](const Result& result) mutable {
      promise.set_value(result);
    };
    scheduler.Submit(std::move(job));
    return future;
  }

  // Queues the calls, and runs all that the first pop gives. Returns how many.
  size_t RunMerged(Executor& executor, std::vector<Call>& calls) {
    JobQueue queue(Track::kExpress, devices[0]->traits(), /*merge=*/true);
    for (Call& call : calls) queue.Push(std::move(call.job));
    JobQueue::Jobs jobs = queue.Pop(Clock::now());
    const size_t count = jobs.size();
    server::Run run(std::move(jobs), Track::kExpress);
    while (run.wants_steps()) executor.Step(run, Clock::now());
    while (!run.finished())
      EXPECT_EQ(executor.Poll(Clock::now()), absl::OkStatus());
    run.Finish(Clock::now(), [](std::unique_ptr<Job>, const Result& result) {
      EXPECT_EQ(result.status, absl::OkStatus());
    });
    return count;
  }

  std::array<std::unique_ptr<Device>, 2> devices;
  std::unique_ptr<Store> store;
  std::mt19937 random{13};
};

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

TEST_F(JobsTest, OnlyWantedJobsOfOneTenantMatrixAndFactorMerge) {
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
    queue.Push(NewCall(1, b, stored, {.deadline = now}).job);
    queue.Push(NewCall(1, b, stored).job);
    EXPECT_THAT(queue.Pop(now), SizeIs(merge ? 2 : 1));
    EXPECT_THAT(queue.TakeUnwanted(now - Clock::duration(1)), SizeIs(0));
    EXPECT_THAT(queue.TakeUnwanted(now), SizeIs(1));
  }
}

TEST_F(JobsTest, AFullQueueRefusesAndAnIdleDeviceIsChosen) {
  Open(DeviceKind::kFake, {.queue_depth = 2});
  Scheduler scheduler(*store, {});
  fake().faults().stalled = true;
  auto first = Submit(scheduler, NewCall(false).job);
  auto second = Submit(scheduler, NewCall(false).job);
  EXPECT_THAT(Submit(scheduler, NewCall(false).job).get().status,
              FailsWith(absl::StatusCode::kResourceExhausted, "--queue-depth"));
  EXPECT_EQ(scheduler.ChooseDevice({}, {}, 0).value(), 1);
  fake().faults().stalled = false;
  REMUL_ASSERT_OK(first.get().status);
  REMUL_ASSERT_OK(second.get().status);
  EXPECT_EQ(scheduler.ChooseDevice({}, {}, 0).value(), 0);
}

TEST_F(JobsTest, ACancelledJobLeavesTheQueueUnrunWhileTheDeviceIsBusy) {
  Open(DeviceKind::kFake);
  Scheduler scheduler(*store, {.merge = false});
  fake().faults().stalled = true;
  auto first = Submit(scheduler, NewCall(false).job);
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
