#include "server/executor/ops/matmul/choose_tiling.h"
#include "server/executor/tuner.h"
#include "tests/server/jobs_fixture.h"

namespace remul::server {
namespace {

using std::chrono::microseconds;

TEST_F(JobsTest, AListOfEqualShapesIsOneProduct) {
  Open(DeviceKind::kFake);
  const Values shared = RandomValues(kType, {9, 5}, random);
  const View stored = Stored(shared);
  Executor executor(*store->heaps[0]);
  for (const bool shares_b : {false, true}) {
    JobBuilder builder(*store, 0, {});
    std::vector<Call> calls;
    while (calls.size() < 300) {
      const Values b = shares_b ? shared : RandomValues(kType, {9, 5}, random);
      calls.push_back(AddCall(builder, 3 + std::ssize(calls) % 2, b,
                              shares_b ? stored : OnHost(b)));
    }
    const int gemms = fake().counts().gemms;
    const int copies = fake().counts().copies;
    EXPECT_EQ(RunAlone(executor, Build(builder)).algorithms.size(), 300);
    // For each shape: two launches for each of three stacks, and two for
    // padding.
    EXPECT_EQ(fake().counts().gemms - gemms, 2);
    EXPECT_LE(fake().counts().copies - copies, 2 * 8);
    for (const Call& call : calls) EXPECT_TRUE(IsRight(call));
  }
}

TEST_F(JobsTest, UnevenPartsOfKAddUp) {
  Open(DeviceKind::kFake);
  constexpr DType kF32 = DType::kF32;
  // These rates make so small a product bound by arithmetic.
  fake().mutable_traits().f32_flops = 8.4e9;
  fake().mutable_traits().link_bytes_per_second = 1e9;
  for (const int64_t k : {4501, 4608}) {
    const Values a = RandomIntegers({64, k}, -9, 9, random);
    const Values b = RandomIntegers({k, 64}, -9, 9, random);
    const View d = OnHost(Filled({64, 64}, 7), kF32);
    JobBuilder builder(*store, 0, {});
    REMUL_ASSERT_OK(
        builder.AddGemm({}, Task(OnHost(a, kF32), OnHost(b, kF32)), d));
    std::unique_ptr<Job> job = std::move(builder).Build();
    const Tiling tiling =
        ChooseTiling(MatmulProblem::Of(std::get<Matmul>(job->work->ops[0])),
                     fake().traits(), kGiB)
            .value();
    EXPECT_LT(tiling.first_depth, tiling.depth / 3);
    Scheduler scheduler(*store, {});
    REMUL_ASSERT_OK(Submit(scheduler, std::move(job)).get().status);
    EXPECT_TRUE(SameValues(ReadValues(kF32, {64, 64}, {}, d.source.host.get()),
                           Evaluate({a, b, kF32, kF32})));
  }
}

class TuningTest : public JobsTest {
 protected:
  void SetUp() override {
    Open(DeviceKind::kFake);
    executor.emplace(*store->heaps[0], tuned);
    tuner.emplace(*store->heaps[0], store->staging, executor->plans());
  }

  // Returns the algorithm, which both the device and the result must name.
  int Multiply(const GemmOptions& options = {}) {
    const Values b = RandomValues(kType, {8, 8}, random);
    Call call = NewCall(8, b, OnHost(b), {}, 1, options);
    const Result result = RunAlone(*executor, std::move(call.job));
    EXPECT_TRUE(IsRight(call));
    EXPECT_EQ(result.algorithms.at(0).second.index,
              fake().counts().last_algorithm);
    return fake().counts().last_algorithm;
  }

  // Lets each algorithm take its own time, by a clock of the test's: from
  // 100 ms on, that in `later` if there is one.
  void Tune(std::array<int, 3> times,
            std::optional<std::array<int, 3>> later = {}) {
    for (int i = 0; i < 8; ++i) Multiply();
    ASSERT_TRUE(tuner->has_work());
    Time now;
    while (tuner->has_work()) {
      if (later && now >= Time(microseconds(100000))) times = *later;
      const int gemms = fake().counts().gemms;
      tuner->Step(/*idle=*/true, now);
      if (fake().counts().gemms > gemms)
        now += microseconds(times.at(fake().counts().last_algorithm));
    }
  }

  std::shared_ptr<TunedPlans> tuned = std::make_shared<TunedPlans>();
  std::optional<Executor> executor;
  std::optional<Tuner> tuner;
};

TEST_F(TuningTest,
       AHotShapeGetsItsQuickestAlgorithmUnlessPinnedOrDeterministic) {
  Tune({100, 90, 80});
  EXPECT_EQ(Multiply(), 2);
  EXPECT_EQ(Multiply({.algorithm = 1}), 1);
  EXPECT_EQ(Multiply({.algorithm = 0}), 0);
  EXPECT_EQ(Multiply({.algorithm = 9}), 0);
  EXPECT_EQ(Multiply({.deterministic = true}), 0);
}

TEST_F(TuningTest, AGainWithinNoiseKeepsTheFirst) {
  Tune({100, 99, 120});
  EXPECT_EQ(Multiply(), 0);
  EXPECT_EQ(tuned->Count(fake().traits()), 1);
}

TEST_F(TuningTest, ALeadThatEndsAtThePowerLimitDoesNotCount) {
  Tune({2430, 2000, 2300}, {{2600, 2690, 2450}});
  EXPECT_EQ(Multiply(), 2);
}

TEST_F(TuningTest, ResultsServeOnlyTheSameModelAndLibrary) {
  Tune({100, 50, 80});
  const auto copy = std::make_shared<TunedPlans>(tuned->Copy());
  executor.emplace(*store->heaps[0], copy);
  EXPECT_EQ(Multiply(), 1);
  fake().mutable_traits().library = "another";
  executor.emplace(*store->heaps[0], copy);
  EXPECT_EQ(Multiply(), 0);
}

TEST_F(TuningTest, ItWaitsForAHotShapeAndGivesWay) {
  const int64_t used = store->heaps[0]->Used();
  for (int i = 0; i < 7; ++i) Multiply();
  EXPECT_FALSE(tuner->has_work());
  Multiply();
  const int gemms = fake().counts().gemms;
  while (fake().counts().gemms == gemms) tuner->Step(/*idle=*/true, {});
  while (tuner->active()) tuner->Step(/*idle=*/false, {});
  EXPECT_EQ(fake().counts().gemms, gemms + 1);
  EXPECT_EQ(store->heaps[0]->Used(), used);
  EXPECT_TRUE(tuner->has_work());
}

}  // namespace

}  // namespace remul::server
