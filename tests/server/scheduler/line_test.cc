// One queue before a device that the test plays, by a clock of its own.

#include <set>

#include "tests/server/jobs_fixture.h"

namespace remul::server {
namespace {

// The seconds of a merged run.
struct Speed {
  double shared;
  double per_job;
};

class LineTest : public JobsTest {
 protected:
  struct Outcome {
    int in_time = 0;
    int late = 0;
    int refused = 0;
    int dropped = 0;
    int runs = 0;
    // How long jobs waited while the device was idle.
    double idle_wait = 0;
  };

  LineTest() {
    Open(DeviceKind::kFake);
    const Values b = RandomValues(kType, {8, 8}, random);
    work = NewCall(1, b, Stored(b)).job->work;
  }

  std::unique_ptr<Job> NewJob(Speed estimate, Time now, double timeout) const {
    auto job = std::make_unique<Job>(
        Job{{.deadline = now + FromSeconds(timeout)}, work});
    job->cost = {.seconds = estimate.shared + estimate.per_job,
                 .marginal_seconds = estimate.per_job};
    job->admitted = now;
    return job;
  }

  // Calls come at the times in `arrivals`. With a `round_trip`, each caller
  // comes again so long after its answer.
  Outcome Play(std::multiset<double> arrivals, Speed real, Speed estimate,
               double timeout, double seconds,
               std::optional<double> round_trip = {}) {
    SpeedTable speeds;
    Line line(Track::kBulk, fake().traits(), /*merge=*/true, speeds);
    const auto at = [](double time) { return Time(FromSeconds(1 + time)); };
    Outcome outcome;
    JobQueue::Jobs running;
    Line::Started started{};
    double end = 0;
    for (double time = 0; time < seconds;) {
      const Time now = at(time);
      if (!running.empty() && time >= end) {
        line.Finish(started, /*complete=*/true, now);
        for (const auto& job : std::exchange(running, {})) {
          ++(now <= job->caller.deadline ? outcome.in_time : outcome.late);
          if (round_trip) arrivals.insert(time + *round_trip);
        }
      }
      for (; !arrivals.empty() && *arrivals.begin() <= time;
           arrivals.erase(arrivals.begin())) {
        auto job = NewJob(estimate, now, timeout);
        if (line.Admit(*job, now).ok() || (line.empty() && !line.running())) {
          line.Push(std::move(job));
        } else {
          ++outcome.refused;
        }
      }
      double next = arrivals.empty() ? seconds : *arrivals.begin();
      if (running.empty() && !line.empty()) {
        if (const std::optional<Time> until = line.WaitsUntil(now)) {
          next = std::min(next, time + Seconds(*until - now) + 1e-8);
          outcome.idle_wait += next - time;
        } else {
          for (; !line.CheckNext(now).ok(); ++outcome.dropped)
            line.queue.PopAlone();
          running = line.Start(now, started);
          end = time + real.shared + real.per_job * started.jobs;
          ++outcome.runs;
        }
      }
      time = running.empty() ? next : std::min(next, end);
    }
    return outcome;
  }

  std::multiset<double> Poisson(double rate, double seconds) {
    std::multiset<double> times;
    double time = 0;
    while (time < seconds) {
      times.insert(times.end(), time);
      time += std::exponential_distribution(rate)(random);
    }
    return times;
  }

  std::shared_ptr<const Work> work;
};

TEST_F(LineTest, TenTimesThePeakLoadLeavesMostOfThePeakInTime) {
  constexpr double kTimeout = 0.25;
  constexpr double kSeconds = 4;
  for (const Speed real : {Speed{1e-4, 8e-3}, Speed{4e-3, 4e-3},
                           Speed{20e-3, 3e-3}, Speed{50e-3, 2e-3}}) {
    // That of a closed loop in two groups: each run takes half of the timeout.
    const double jobs = (kTimeout / 2 - real.shared) / real.per_job;
    const double peak = jobs / (kTimeout / 2);
    for (const Speed error : {Speed{1, 1}, Speed{0.1, 0.1}, Speed{5, 5},
                              Speed{0.5, 2}, Speed{2, 0.5}}) {
      // Where the shared part alone is a fifth of the timeout, it takes a good
      // estimate: a wrong one can leave as little as two thirds of the peak.
      if (real.shared > kTimeout / 10 && error.shared != 1) continue;
      const Speed estimate{real.shared * error.shared,
                           real.per_job * error.per_job};
      const Outcome outcome = Play(Poisson(10 * peak, kSeconds), real, estimate,
                                   kTimeout, kSeconds);
      SCOPED_TRACE(::testing::Message()
                   << real.shared << " + " << real.per_job
                   << " a job, estimated " << estimate.shared << " + "
                   << estimate.per_job);
      EXPECT_GT(outcome.in_time / kSeconds, 0.8 * peak);
      EXPECT_GT(outcome.refused, 3 * (outcome.dropped + outcome.late));
    }
  }
}

TEST_F(LineTest, RunsThatMostlyShareTakeMostOfTheTimeoutUnderOverload) {
  const Speed speed{50e-3, 2e-3};
  // That of a closed loop whose callers all merge, in runs of 200 ms.
  const double peak = (0.2 - speed.shared) / speed.per_job / 0.2;
  EXPECT_GT(Play(Poisson(10 * peak, 4), speed, speed, 0.25, 4).in_time,
            0.8 * peak * 4);
}

TEST_F(LineTest, ALoadThatFitsOnlyByMergingIsNotRefused) {
  const Speed speed{20e-3, 1e-4};
  const Outcome outcome = Play(Poisson(1000, 3), speed, speed, 0.25, 3);
  EXPECT_EQ(outcome.refused + outcome.dropped + outcome.late, 0);
}

TEST_F(LineTest, OnlyAnIdleDeviceTriesWhatIsFarTooLong) {
  Backlog backlog(fake().traits(), /*merge=*/true);
  const Time now = Clock::now();
  auto first = NewJob({0, 10}, now, 1);
  REMUL_ASSERT_OK(backlog.Admit(*first, Track::kBulk, now));
  backlog.Push(std::move(first), Track::kBulk);
  EXPECT_THAT(backlog.Admit(*NewJob({0, 10}, now, 1), Track::kBulk, now),
              FailsWith(absl::StatusCode::kDeadlineExceeded, "it was not run"));
  // The first will have gone by its deadline, and a small job passes it.
  REMUL_ASSERT_OK(backlog.Admit(*NewJob({0, 10}, now, 5), Track::kBulk, now));
  REMUL_ASSERT_OK(
      backlog.Admit(*NewJob({0, 1e-5}, now, 1e-3), Track::kExpress, now));
}

constexpr Speed kShared{2e-3, 1e-6};

TEST_F(LineTest, CallersInAClosedLoopComeToShareOneRun) {
  const Outcome outcome = Play({0, 0, 0, 0, 1e-3, 1e-3, 1e-3, 1e-3}, kShared,
                               kShared, 60, 0.5, 1e-4);
  EXPECT_GT(outcome.in_time, 7.9 * outcome.runs);
  EXPECT_GT(outcome.in_time, 0.9 * 8 * 0.5 / kShared.shared);
}

TEST_F(LineTest, ALoneCallerNeverWaits) {
  for (const double round_trip : {1e-5, 3e-4, 1e-2})
    EXPECT_EQ(Play({0}, kShared, kShared, 60, 0.5, round_trip).idle_wait, 0);
}

TEST_F(LineTest, NobodyWaitsLongForWhatDoesNotPay) {
  const std::multiset<double> groups = {0, 0, 1e-5, 1e-5};
  // Slow callers, callers who do not loop, little to share, and quick runs.
  EXPECT_LT(Play(groups, kShared, kShared, 60, 2, 1.5e-3).idle_wait, 0.04);
  EXPECT_LT(Play(Poisson(4000, 2), kShared, kShared, 60, 2).idle_wait, 0.04);
  EXPECT_EQ(Play(groups, {1e-5, 1e-3}, {1e-5, 1e-3}, 60, 0.5, 1e-4).idle_wait,
            0);
  EXPECT_EQ(Play(groups, {5e-5, 1e-6}, {5e-5, 1e-6}, 60, 0.1, 1e-5).idle_wait,
            0);
}

}  // namespace
}  // namespace remul::server
