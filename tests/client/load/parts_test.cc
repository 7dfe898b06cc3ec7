#include <cstring>
#include <limits>
#include <set>
#include <tuple>

#include "client/load/projection.h"
#include "client/load/stats.h"
#include "client/load/work.h"
#include "remul/client.h"
#include "tests/support/daemon_process.h"
#include "tests/support/status_testing.h"

namespace remul::load {
namespace {

using Code = absl::StatusCode;

Array Random(DType dtype, const Dims& shape, uint64_t seed) {
  Array array = Array::Create(dtype, shape).value();
  FillRandom(array.view(), seed);
  return array;
}

TEST(ProjectionTest, PassesTheProductAndNothingElse) {
  REMUL_ASSERT_OK_AND_ASSIGN(const auto daemon, DaemonProcess::Start());
  REMUL_ASSERT_OK_AND_ASSIGN(const Client client,
                             Client::Connect(daemon->address()));
  const auto wrong = FailsWith(Code::kDataLoss, "row");
  const ServerInfo server = client.Info().value();
  std::set<DType> seen;
  for (const ServerInfo::GemmTypes& types : server.devices[0].gemm_types) {
    seen.insert(types.a);
    for (const auto& [n, k] : {std::pair{1, 1}, {33, 7}, {64, 4096}}) {
      SCOPED_TRACE(testing::Message()
                   << DTypeName(types.a) << " to " << DTypeName(types.d) << " "
                   << n << " " << k);
      const Array a = Random(types.a, {16, k}, 1);
      const Array b = Random(types.b, {k, n}, 2);
      const Projection projection(b.view(), 3);
      const double alpha = AlphaFor(types.a, types.d, k);
      Array d = Array::Create(types.d, {16, n}).value();
      REMUL_ASSERT_OK(client.Matmul(a, b, {.alpha = alpha, .out = d.view()}));
      REMUL_ASSERT_OK(projection.Check(a.view(), d.view()));
      // Another call's answer, one that is a tenth too large, and none at all.
      EXPECT_THAT(
          projection.Check(Random(types.a, {16, k}, 4).view(), d.view()),
          wrong);
      if (types.d == DType::kI32) {
        ++*d.data<int32_t>();
      } else {
        // Rounding to i8 hides a tenth.
        const double excess = types.d == DType::kI8 ? 2 : 1.1;
        REMUL_ASSERT_OK(
            client.Matmul(a, b, {.alpha = excess * alpha, .out = d.view()}));
      }
      EXPECT_THAT(projection.Check(a.view(), d.view()), wrong);
      std::memset(d.data(), 0xff, d.bytes());
      EXPECT_THAT(projection.Check(a.view(), d.view()), wrong);
    }
  }
  // All but i32 and i64.
  EXPECT_EQ(seen.size(), std::size(kAllDTypes) - 2);
}

TEST(ProjectionTest, FindsOneWrongElement) {
  const Array a = Random(DType::kF32, {3, 1}, 1);
  const Array b = Random(DType::kF32, {1, 100}, 2);
  const Projection projection(b.view(), 3);
  std::vector<float> d(300);
  for (int i = 0; i < 300; ++i)
    d[i] = a.data<float>()[i / 100] * b.data<float>()[i % 100];
  const View result(d.data(), {3, 100});
  REMUL_ASSERT_OK(projection.Check(a.view(), result));
  for (const float error : {1e-3F, std::numeric_limits<float>::infinity()}) {
    d[299] += error;
    EXPECT_THAT(projection.Check(a.view(), result),
                FailsWith(Code::kDataLoss, "row 2"));
  }
}

TEST(HistogramTest, PercentilesAreWithinTheStatedError) {
  EXPECT_EQ(Histogram().Percentile(0.5), 0);
  for (const int64_t scale : {int64_t{1}, int64_t{777}, int64_t{1} << 40}) {
    Histogram halves[2];
    for (int64_t i = 1; i <= 1000; ++i) halves[i % 2].Add(i * scale);
    Histogram& all = halves[0];
    all.Merge(halves[1]);
    EXPECT_EQ(all.max(), 1000 * scale);
    EXPECT_DOUBLE_EQ(all.mean(), 500.5 * scale);
    for (const int rank : {1, 125, 500, 990, 999}) {
      EXPECT_NEAR(all.Percentile(rank / 1000.0), rank * scale,
                  0.004 * rank * scale);
    }
  }
}

TEST(MixTest, ReadsAFileAsPeopleTypeIt) {
  REMUL_ASSERT_OK_AND_ASSIGN(
      const std::vector<Work> mix,
      ParseMix(
          "\xef\xbb\xbf{\"Work\": [\r\n\r\n // The usual one.\r\n"
          R"({"Shape": "2 X 3 x 4", "dtype": " F16", "batch": 5.0, "b": "Sent",
                   "weight": "0.5"}, {"shape": "1x1x1"}]})"));
  ASSERT_EQ(mix.size(), 2);
  const Work& work = mix[0];
  EXPECT_EQ(
      std::tuple(work.name, work.m, work.n, work.k, work.batch, work.weight),
      std::tuple("f16 2x3x4", 2, 3, 4, 5, 0.5));
  EXPECT_EQ(work.out_dtype, DType::kF16);
  EXPECT_EQ(work.flops(), 240);
  EXPECT_EQ(work.moved_bytes(), 2 * (40 + 30 + 12));
  EXPECT_TRUE(mix[1].stored);
}

TEST(MixTest, NamesWhatIsWrong) {
  for (const auto& [entry, cause] :
       {std::pair{R"({})", R"(work[0]: "shape" is missing)"},
        {R"({"shape": "1x2"})", R"("shape" is "1x2")"},
        {R"({"shape": "1x0x2"})", "from 1 up"},
        {R"({"shape": [1, 2, 3]})", "its type is array"},
        {R"({"shape": "1x1x1", "weight": null})", "its type is null"},
        {R"({"shape": "9999999x9999999x1"})", "over 1e12"},
        {R"({"shape": "1x1x1", "wieght": 2})", "wieght"},
        {R"({"shape": "1x1x1", "weight": 0})", "above 0"},
        {R"({"shape": "1x1x1", "batch": 1.5})", "whole"},
        {R"({"shape": "1x1x1", "dtype": "int3"})", "int3"},
        {R"({"shape": "1x1x1", "dtype": "i32"})", "i8, e4m3 or e5m2"},
        {R"({"shape": "1x1x1", "out_dtype": "e4m3"})", "i8 or i32"},
        {R"({"shape": "1x1x1", "Shape": "2x2x2"})", "twice"},
        {R"({"shape": "1x1x1"},)", "line 1"},
        {"", "one entry"}}) {
    EXPECT_THAT(ParseMix(std::string(R"({"work": [)") + entry + "]}"),
                FailsWith(Code::kInvalidArgument, cause));
  }
}

TEST(AreCloseTest, AllowsRoundingAndNoMore) {
  const float alone[] = {100, 1};
  for (const auto& [second, close] :
       {std::pair{2.0F, true}, {7.0F, false}, {std::nanf(""), false}}) {
    const float merged[] = {100, second};
    EXPECT_EQ(AreClose(View(merged, {2}), View(alone, {2})), close) << second;
  }
}

}  // namespace
}  // namespace remul::load
