#ifndef REMUL_TESTS_SERVER_JOBS_FIXTURE_H_
#define REMUL_TESTS_SERVER_JOBS_FIXTURE_H_

#include <future>

#include "server/executor/ops/dispatch.h"
#include "server/job/job_builder.h"
#include "server/scheduler/scheduler.h"
#include "tests/server/fake_device.h"
#include "tests/server/reference.h"
#include "tests/server/test_devices.h"
#include "tests/support/status_testing.h"

namespace remul::server {

inline constexpr DType kType = DType::kBF16;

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

  View OnHost(const Values& values, DType dtype = kType) {
    const Layout layout = Layout::Create(dtype, values.shape).value();
    View view{layout, {.host = store->staging.Take(layout.bytes()).value()}};
    WriteValues(values, dtype, {}, view.source.host.get());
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

  static GemmTask Task(const View& a, const View& b, double alpha = 1,
                       const GemmOptions& options = {}) {
    return {GemmDesc::Create({.a = a.layout,
                              .b = b.layout,
                              .output = a.layout.dtype(),
                              .alpha = alpha,
                              .options = options})
                .value(),
            a.source, b.source};
  }

  // With its estimate, as a scheduler would give it.
  std::unique_ptr<Job> Build(JobBuilder& builder) {
    std::unique_ptr<Job> job = std::move(builder).Build();
    job->cost = EstimateCost(job->work->ops, devices[0]->traits());
    return job;
  }

  // It has no job of its own.
  Call AddCall(JobBuilder& builder, int64_t rows, const Values& b,
               const View& b_view, double alpha = 1,
               const GemmOptions& options = {}) {
    Call call{RandomValues(kType, {rows, b.shape[0]}, random), b,
              OnHost(Filled({rows, b.shape[1]}, 7))};
    EXPECT_EQ(builder.AddGemm({}, Task(OnHost(call.a), b_view, alpha, options),
                              call.d),
              absl::OkStatus());
    return call;
  }

  Call NewCall(int64_t rows, const Values& b, const View& b_view,
               const Caller& caller = {}, double alpha = 1,
               const GemmOptions& options = {}) {
    JobBuilder builder(*store, 0, caller);

    Call call = AddCall(builder, rows, b, b_view, alpha, options);
    call.job = Build(builder);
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
    RunAsOne(executor, std::move(jobs));
    return count;
  }

  static Result RunAsOne(Executor& executor, JobQueue::Jobs jobs) {
    server::Run run(std::move(jobs), Track::kExpress);
    // The clock stands still, so that no step seems to overrun.
    const Time now = Clock::now();
    while (run.wants_steps()) executor.Step(run, now);
    while (!run.finished()) EXPECT_EQ(executor.Poll(now), absl::OkStatus());
    Result last;
    run.Finish(Clock::now(), [&](std::unique_ptr<Job>, const Result& result) {
      last = result;
    });
    EXPECT_EQ(last.status, absl::OkStatus());
    return last;
  }

  static Result RunAlone(Executor& executor, std::unique_ptr<Job> job) {
    JobQueue::Jobs jobs;
    jobs.push_back(std::move(job));
    return RunAsOne(executor, std::move(jobs));
  }

  std::array<std::unique_ptr<Device>, 2> devices;
  std::unique_ptr<Store> store;
  std::mt19937 random{13};
};

}  // namespace remul::server

#endif  // REMUL_TESTS_SERVER_JOBS_FIXTURE_H_
