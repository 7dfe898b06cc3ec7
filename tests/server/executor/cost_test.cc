#include "server/backend/cpu/cpu_device.h"
#include "server/executor/tiles/tiled_steps.h"
#include "tests/server/jobs_fixture.h"

namespace remul::server {
namespace {

MatrixBatch Packed(int64_t batch, int64_t rows, int64_t cols,
                   DType dtype = DType::kF32) {
  alignas(256) static std::byte origin;
  return {.data = &origin,
          .dtype = dtype,
          .size = {batch, rows, cols},
          .stride = {batch > 1 ? rows * cols : 0, cols, 1}};
}

Matmul Product(int64_t batch, int64_t m, int64_t n, int64_t k) {
  return {{Packed(batch, m, k), Packed(batch, k, n)}, Packed(batch, m, n)};
}

TopK Best(const decltype(TopK::scores)& scores, int64_t rows, int64_t k) {
  return {scores, Packed(1, rows, k), Packed(1, rows, k, DType::kI64)};
}

Cost Estimate(const Op& op, const DeviceTraits& traits) {
  return EstimateCost({&op, 1}, traits);
}

// The share of the op in its first step, which is as large as any.
double FirstShare(const Op& op, const DeviceTraits& traits) {
  const auto steps = CutOp(op, traits, 4 * kGiB).value();
  return static_cast<const TiledSteps&>(*steps).cursor().share();
}

TEST(CostTest, WorkWithLittleArithmeticIsNeitherSmallNorOneLongStep) {
  Copy column{Packed(1, 100000000, 1), Packed(1, 100000000, 1)};
  column.from->stride[kRows] = 64;
  column.from->space = Space::kHost;
  Matmul activated = Product(1, 40000, 40000, 4);
  activated.inputs.options.activation = Activation::kSilu;
  const std::pair<const char*, Op> hogs[] = {
      {"a search of 3 dimensions",
       Best(Product(1, 1000, 200000, 3).inputs, 1000, 10)},
      {"top 1000 of few rows", Best(Packed(1, 32, 2000000), 32, 1000)},
      {"top 1000 of one row", Best(Packed(1, 1, 20000000), 1, 1000)},
      {"top 1 of short rows", Best(Packed(1, 20000000, 2), 20000000, 1)},
      {"tiny matrices", Product(40000000, 3, 3, 3)},
      {"an epilogue", activated},
      {"a strided copy", column},
  };
  for (const DeviceTraits& traits :
       {FakeDevice().traits(), OpenCpuDevice()->traits()}) {
    for (const auto& [name, op] : hogs) {
      SCOPED_TRACE(traits.kind + ": " + name);
      const Cost cost = Estimate(op, traits);
      EXPECT_FALSE(IsSmall(cost.worst_seconds, traits));
      EXPECT_LE(FirstShare(op, traits) * cost.worst_seconds,
                2 * traits.step_seconds);
    }
  }
}

TEST(CostTest, TheUsualSmallCallsAreSmallAndMostlyShared) {
  const DeviceTraits traits = FakeDevice().traits();
  for (const Op& op : {Op(Product(1, 8, 8, 8)), Op(Product(1, 1, 8192, 8192)),
                       Op(Best(Product(1, 1, 100000, 384).inputs, 1, 10))}) {
    const Cost cost = Estimate(op, traits);
    EXPECT_TRUE(IsSmall(cost.worst_seconds, traits));
    EXPECT_LT(cost.marginal_seconds, cost.seconds / 4);
  }
}

TEST(CostTest, ABiasInHostMemoryCountsItsOwnBytes) {
  Matmul op = Product(1, 4, 200000, 2);
  op.inputs.bias = op.d;
  op.inputs.bias->stride[kRows] = 0;
  op.inputs.bias->space = Space::kHost;
  EXPECT_EQ(Estimate(op, FakeDevice().traits()).bytes_in, 800000);
}

}  // namespace
}  // namespace remul::server
