#include "client/blas/estimator.h"

#include <gtest/gtest.h>

namespace remul::blas {
namespace {

// A GPU whose link seems ten times slower during its first probes, beside a
// BLAS of 10^12 operations a second.
class EstimatorTest : public ::testing::Test {
 protected:
  Estimator Create() {
    return Estimator::Create([&] { return Probe(); }, [] { return 1e12; })
        .value();
  }

  // Of a call that has 1000 operations for each byte.
  absl::StatusOr<Estimate> Weigh(Estimator& estimator, double seconds_here) {
    const double flops = seconds_here * 1e12;
    return estimator.Weigh(flops, {.flops = flops, .bytes = flops / 1000},
                           [&] { return Probe(); });
  }

  int disturbed = 0;
  int probes = 0;
  absl::Status status;

 private:
  absl::StatusOr<ServerRates> Probe() {
    if (!status.ok()) return status;
    const double link_bytes = probes++ < disturbed ? 1e9 : 1e10;
    return ServerRates{
        .flops = 5e13, .link_bytes = link_bytes, .seconds = 1e7 / link_bytes};
  }
};

TEST_F(EstimatorTest, TheBestProbeCountsAndACallThatIsSentNeedsNoMore) {
  disturbed = 2;
  Estimator estimator = Create();
  const Estimate estimate = Weigh(estimator, 100).value();
  EXPECT_DOUBLE_EQ(estimate.here, 100);
  EXPECT_DOUBLE_EQ(estimate.there, 12);
  EXPECT_TRUE(estimate.sends());
  EXPECT_EQ(probes, 3);
}

TEST_F(EstimatorTest, DisturbedProbesDoNotKeepALongCallAtHome) {
  disturbed = 6;
  Estimator estimator = Create();
  EXPECT_FALSE(Weigh(estimator, 0.07).value().sends());
  EXPECT_EQ(probes, 3);
  EXPECT_TRUE(Weigh(estimator, 1.3).value().sends());
  EXPECT_EQ(probes, 7);
}

TEST_F(EstimatorTest, ASlowServerIsProbedForATwentiethOfTheTimeAndThenNot) {
  disturbed = 1000;
  Estimator estimator = Create();
  for (int call = 0; call < 21; ++call)
    EXPECT_FALSE(Weigh(estimator, 0.05).value().sends());
  EXPECT_EQ(probes, 3 + 5);
  EXPECT_FALSE(Weigh(estimator, 1000).value().sends());
  EXPECT_EQ(probes, 3 + 20);
}

TEST_F(EstimatorTest, AFailedProbeIsReported) {
  disturbed = 3;
  Estimator estimator = Create();
  status = absl::UnavailableError("gone");
  EXPECT_EQ(Weigh(estimator, 10).status(), status);
}

}  // namespace
}  // namespace remul::blas
