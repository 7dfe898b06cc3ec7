#include <cmath>
#include <random>
#include <vector>

#include "common/layout.h"
#include "server/core/limits.h"
#include "server/executor/ops/matmul/choose_tiling.h"
#include "server/executor/ops/top_k.h"
#include "server/executor/tiles/tiled_steps.h"
#include "tests/server/fake_device.h"
#include "tests/support/status_testing.h"

namespace remul::server {
namespace {

MatrixBatch Packed(DType dtype, Space space, int64_t batch, int64_t rows,
                   int64_t cols) {
  alignas(256) static std::byte origin;
  return {.data = &origin,
          .dtype = dtype,
          .space = space,
          .size = {batch, rows, cols},
          .stride = {batch > 1 ? rows * cols : 0, cols, 1}};
}

Matmul Gemm(DType dtype, Space space, int64_t batch, int64_t m, int64_t n,
            int64_t k) {
  return {{Packed(dtype, space, batch, m, k), Packed(dtype, space, batch, k, n),
           dtype},
          Packed(dtype, space, batch, m, n)};
}

struct Totals {
  int64_t tiles = 0;
  int64_t multiplications = 0;
  int64_t loaded = 0;
  double longest_seconds = 0;
};

Totals Walk(const Matmul& product, const Tiling& tiling,
            const DeviceTraits& traits) {
  Totals totals;
  TileCursor cursor(MatmulProblem::Of(product).space(), tiling);
  do {
    const Tile& tile = cursor.tile();
    const int64_t volume =
        tile.batch.size * tile.rows.size * tile.cols.size * tile.depth.size;
    const int64_t loaded = tile.batch.size *
                           (tile.panel_rows.size + tile.panel_cols.size) *
                           tile.depth.size;
    const double link_bytes =
        product.inputs.a.space == Space::kHost
            ? static_cast<double>(loaded * SizeOf(product.inputs.a.dtype))
            : 0;
    ++totals.tiles;
    totals.multiplications += volume;
    totals.loaded += loaded;
    totals.longest_seconds =
        std::max({totals.longest_seconds,
                  2 * static_cast<double>(volume) /
                      traits.FlopsPerSecond(product.inputs.a.dtype),
                  link_bytes / traits.link_bytes_per_second});
  } while (cursor.Advance());
  return totals;
}

TEST(TilingTest, AnyProductIsCoveredByShortStepsWithinItsScratch) {
  const DeviceTraits traits = FakeDevice().traits();
  std::mt19937 random(11);
  const auto size = [&](double most) {
    return static_cast<int64_t>(
        std::pow(most, std::uniform_real_distribution()(random)));
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const int64_t batch = trial % 3 == 0 ? size(1e5) : 1, m = size(1e6),
                  n = size(1e6), k = size(1e6);
    if (static_cast<double>(batch * m) * static_cast<double>(n * k) > 1e13 ||
        batch * m * n > 4 * kGiB || batch * (m + n) * k > 4 * kGiB)
      continue;
    const Matmul product =
        Gemm(kAllDTypes[trial % 4],
             trial % 5 == 0 ? Space::kDevice : Space::kHost, batch, m, n, k);
    const int64_t limit = 16 * kMiB * size(256);
    SCOPED_TRACE(::testing::Message() << batch << " of " << m << " x " << n
                                      << " x " << k << " in " << limit);
    REMUL_ASSERT_OK_AND_ASSIGN(
        const Tiling tiling,
        ChooseTiling(MatmulProblem::Of(product), traits, limit));
    const Totals totals = Walk(product, tiling, traits);
    ASSERT_LE(tiling.scratch_bytes, limit);
    ASSERT_EQ(totals.multiplications, batch * m * n * k);
    // A block's first step brings a panel of each input.
    ASSERT_LE(totals.longest_seconds, 2.2 * traits.step_seconds);
  }
}

TEST(TilingTest, TheScoresOfASearchNeverExistWhole) {
  const Matmul product = Gemm(DType::kF16, Space::kDevice, 1, 64, 5000000, 768);
  const TopK search{product.inputs,
                    Packed(DType::kF16, Space::kHost, 1, 64, 10),
                    Packed(DType::kI64, Space::kHost, 1, 64, 10)};
  const DeviceTraits traits = FakeDevice().traits();
  const auto steps = CutIntoSteps(search, traits, 4 * kGiB).value();
  EXPECT_LE(steps->scratch_bytes(), 257 * kMiB);
  const Tiling& tiling = static_cast<const TiledSteps&>(*steps).tiling();
  EXPECT_EQ(Walk(product, tiling, traits).multiplications,
            int64_t{64} * 5000000 * 768);
}

TEST(TilingTest, OnlyWhatTheLibraryCannotFuseTakesASecondPass) {
  const auto passes = [](DType dtype, Activation activation, bool fuses) {
    DeviceTraits traits = FakeDevice().traits();
    traits.fuses = fuses;
    Matmul product = Gemm(dtype, Space::kDevice, 1, 512, 512, 512);
    product.inputs.bias = product.d;
    product.inputs.bias->stride[kRows] = 0;
    product.inputs.options.activation = activation;
    return ChooseTiling(MatmulProblem::Of(product), traits, kGiB)
                   .value()
                   .sums.windowed
               ? 2
               : 1;
  };
  EXPECT_EQ(passes(DType::kF32, Activation::kNone, true), 1);
  EXPECT_EQ(passes(DType::kBF16, Activation::kGelu, true), 1);
  EXPECT_EQ(passes(DType::kBF16, Activation::kGelu, false), 2);
  EXPECT_EQ(passes(DType::kBF16, Activation::kSilu, true), 2);
  EXPECT_EQ(passes(DType::kC64, Activation::kNone, true), 2);
}

TEST(TilingTest, OperandsThatFitAreSentOnceInPanels) {
  const DeviceTraits traits = FakeDevice().traits();
  const Matmul product = Gemm(DType::kBF16, Space::kHost, 1, 4096, 4096, 4096);
  const Totals totals =
      Walk(product,
           ChooseTiling(MatmulProblem::Of(product), traits, 4 * kGiB).value(),
           traits);
  EXPECT_EQ(totals.loaded, 2 * 4096 * 4096);
  EXPECT_GE(totals.tiles, 15);
}

TEST(TilingTest, AProductBoundByArithmeticStartsWithAShortPartOfK) {
  const DeviceTraits traits = FakeDevice().traits();
  for (const auto& [k, expected] :
       {std::pair{8192, std::vector<int64_t>{1024, 3584, 3584}},
        {8191, {1024, 3584, 3583}},
        {2048, {2048}}}) {
    const Matmul product = Gemm(DType::kF32, Space::kHost, 1, 8192, 8192, k);
    const Tiling tiling =
        ChooseTiling(MatmulProblem::Of(product), traits, 4 * kGiB).value();
    std::vector<int64_t> depths;
    TileCursor cursor(MatmulProblem::Of(product).space(), tiling);
    do {
      if (cursor.tile().opens_block) depths.push_back(cursor.tile().depth.size);
    } while (cursor.Advance());
    EXPECT_EQ(depths, expected);
  }
}

TEST(TilingTest, AlignedStoredOperandsRunInPlaceAsOneCall) {
  const DeviceTraits traits = FakeDevice().traits();
  const Matmul product =
      Gemm(DType::kBF16, Space::kDevice, 1, 8192, 8192, 8192);
  const Tiling tiling =
      ChooseTiling(MatmulProblem::Of(product), traits, 4 * kGiB).value();
  EXPECT_EQ(tiling.scratch_bytes, 0);
  EXPECT_EQ(Walk(product, tiling, traits).tiles, 1);
}

TEST(TilingTest, OperandsAreCopiedForPaddingOnlyWhereThatPays) {
  const DeviceTraits traits = FakeDevice().traits();
  const auto copies = [&](DType dtype, int64_t m, int64_t n, int64_t k) {
    const Matmul product = Gemm(dtype, Space::kDevice, 1, m, n, k);
    return ChooseTiling(MatmulProblem::Of(product), traits, 4 * kGiB)
               .value()
               .scratch_bytes > 0;
  };
  EXPECT_FALSE(copies(DType::kF32, 16384, 1, 16384));
  EXPECT_FALSE(copies(DType::kF32, 5000000, 3, 3));
  EXPECT_FALSE(copies(DType::kF64, 9, 3, 5000001));
  EXPECT_TRUE(copies(DType::kBF16, 4096, 4096, 4095));
}

TEST(TilingTest, AMillionTinyMatricesRunInPlaceAsOneCall) {
  const DeviceTraits traits = FakeDevice().traits();
  const Matmul product = Gemm(DType::kF64, Space::kDevice, 1000000, 3, 3, 3);
  const Tiling tiling =
      ChooseTiling(MatmulProblem::Of(product), traits, 4 * kGiB).value();
  EXPECT_EQ(tiling.scratch_bytes, 0);
  EXPECT_EQ(Walk(product, tiling, traits).tiles, 1);
}

TEST(TilingTest, TheStepsOfALongProductKeepTheMultiprocessorsBusy) {
  const DeviceTraits traits = FakeDevice().traits();
  for (const auto& [m, n, k] : {std::array<int64_t, 3>{8192, 8192, 8192},
                                {6000, 7000, 5000},
                                {2048, 2048, 200000},
                                {100000, 1024, 4096},
                                {512, 100000, 4096}}) {
    const Matmul product = Gemm(DType::kF32, Space::kDevice, 1, m, n, k);
    const Tiling tiling =
        ChooseTiling(MatmulProblem::Of(product), traits, 4 * kGiB).value();
    int64_t room = 0;
    TileCursor cursor(MatmulProblem::Of(product).space(), tiling);
    do {
      const Tile& tile = cursor.tile();
      const int64_t parts =
          CeilDiv(tile.rows.size, 128) * CeilDiv(tile.cols.size, 256);
      room +=
          RoundUp(parts, traits.multiprocessors) * 128 * 256 * tile.depth.size;
    } while (cursor.Advance());
    EXPECT_GT(Real(m * n * k) / Real(room), 0.85) << m << " x " << n;
  }
}

}  // namespace
}  // namespace remul::server
