#include "tests/client/cpp/fixture.h"

namespace remul {
namespace {

class TransferTest : public LaneTest {
 protected:
  // Checks some of the rows of `d` = `a` @ `b`, the first and last among them.
  static void ExpectRows(const View& a, const View& b, const View& d) {
    const int64_t rows = a.shape()[0];
    ASSERT_EQ(d.shape(), (Dims{rows, b.shape()[1]}));
    for (const int64_t step : {rows / 500 + 1, -rows}) {
      EXPECT_TRUE(Values(d.Slice(0, {}, {}, step)) ==
                  Times(a.Slice(0, {}, {}, step), b));
    }
  }

  void ExpectOperandAndResultOf(int64_t bytes) {
    const int64_t rows = bytes / 4 / 1000;
    const Array thin = Numbers({1000, 2}, 1);
    absl::StatusOr<MatmulResult> narrow;
    {
      const Array operand = Numbers({rows, 1000}, 2);
      narrow = client->Matmul(operand, thin);
      REMUL_ASSERT_OK(narrow);
      ExpectRows(operand.view(), thin.view(), narrow->array.view());
    }
    const Array tall = Numbers({rows, 2}, 3);
    REMUL_ASSERT_OK_AND_ASSIGN(const MatmulResult wide,
                               client->Matmul(tall, thin.view().Transposed()));
    ExpectRows(tall.view(), thin.view().Transposed(), wide.array.view());
  }
};
REMUL_ON_BOTH_LANES(TransferTest);

TEST_P(TransferTest, FiveMegabytes) { ExpectOperandAndResultOf(5'000'000); }
TEST_P(TransferTest, SeventyMegabytes) { ExpectOperandAndResultOf(70'000'000); }
TEST_P(TransferTest, HugeTwoAndAHalfGigabytes) {
  ExpectOperandAndResultOf(2'500'000'000);
}

TEST_P(TransferTest, StridedArraysGoUpAndDownWhole) {
  const Array source = Numbers({1301, 2203}, 1);
  for (const View& view :
       {source.view(), source.view().Transposed(),
        source.view().Slice(0, {}, {}, -1).Slice(1, 1, {}, 2)}) {
    REMUL_ASSERT_OK_AND_ASSIGN(const RemoteTensor w, client->Put(view));
    Array out = Numbers({view.shape()[1], view.shape()[0]}, 2);
    REMUL_ASSERT_OK(w.ReadInto(out.view().Transposed()));
    EXPECT_TRUE(Values(out.view().Transposed()) == Values(view));
    EXPECT_TRUE(Values(w.Slice(0, 7, -3)) == Values(view.Slice(0, 7, -3)));
    EXPECT_TRUE(Values(w.Transposed()) == Values(view.Transposed()));
  }
}

TEST_P(TransferTest, ALargeOutAccumulatesInPlaceAndIsKept) {
  const Array columns = Numbers({3, 400000}, 1);
  const View a = columns.view().Transposed();
  const Array b = Numbers({3, 5}, 2);
  for (const bool shared : {false, true}) {
    Array c = Make(shared, {400000, 5}, 3);
    const Floats expected = Times(a, b.view(), 1, Values(c.view()));
    REMUL_ASSERT_OK_AND_ASSIGN(
        const MatmulResult d,
        client->Matmul(a, b, {.c = c, .out = c.view(), .keep = true}));
    EXPECT_TRUE(Values(c.view()) == expected);
    EXPECT_TRUE(Values(*d.kept) == expected);
  }
}

TEST_P(TransferTest, NoMessageExceedsASmallLimit) {
  ASSERT_NO_FATAL_FAILURE(Start({"--max-message", "2MiB"}));
  // Each fits a message, but not all together.
  const Array b = Numbers({2, 2}, 1);
  std::vector<Array> arrays;
  std::vector<Product> products;
  products.reserve(6);
  for (uint32_t i = 0; i < 6; ++i)
    products.push_back({arrays.emplace_back(Numbers({131072, 2}, i)), b});
  REMUL_ASSERT_OK_AND_ASSIGN(const auto results, client->MatmulMany(products));
  for (size_t i = 0; i < results.size(); ++i)
    ExpectRows(arrays[i].view(), b.view(), results[i].array.view());
}

TEST_P(TransferTest, TemporariesDoNotPileUp) {
  ASSERT_NO_FATAL_FAILURE(
      Start({"--devices", "cpu", "--device-memory", "256MiB"}));
  const Array a = Numbers({4096, 1024}, 1);
  const Array b = Numbers({1024, 2}, 2);
  const Array column = Numbers({2048, 1}, 3);
  for (int i = 0; i < 20; ++i) {
    REMUL_ASSERT_OK(client->Matmul(a, b));
    REMUL_ASSERT_OK(client->Matmul(column, column.view().Transposed()));
    ASSERT_THAT(client->Matmul(a, b, {.beta = 1}),
                FailsWith(Code::kInvalidArgument, "beta"));
  }
}

using SharedMemoryTest = LaneTest;
INSTANTIATE_TEST_SUITE_P(Lanes, SharedMemoryTest,
                         testing::Values(Transport::kLocal),
                         testing::PrintToStringParamName());

TEST_P(SharedMemoryTest, EmptyArraysNeedNoStagingAndAreReleased) {
  ASSERT_NO_FATAL_FAILURE(Start({"--devices", "cpu"}));
  const int64_t before = Info().pinned_bytes;
  {
    const Array a = Make(/*shared=*/true, {2048, 1024}, 1);
    Array d = Make(/*shared=*/true, {1024, 1024}, 2);
    const View some = a.view().Slice(0, {}, {}, 2).Transposed();
    REMUL_ASSERT_OK(client->Matmul(some.Slice(1, 0, 8), some.Slice(0, 0, 8),
                                   {.c = d, .out = d.view()}));
    EXPECT_EQ(Info().pinned_bytes, before + a.bytes() + d.bytes());
  }
  EXPECT_TRUE(Eventually([&] { return Info().pinned_bytes == before; }));
}

TEST_P(SharedMemoryTest, StagingIsReusedWithinItsBound) {
  constexpr int64_t kBound = 24 << 20;
  ASSERT_NO_FATAL_FAILURE(
      Start({"--devices", "cpu"}, {.staging_bytes = kBound}));
  const int64_t before = Info().pinned_bytes;
  const Array b = Numbers({256, 1}, 1);
  const auto multiply = [&](int64_t mebibytes) {
    REMUL_ASSERT_OK(client->Matmul(Numbers({mebibytes * 1024, 256}, 2), b));
  };
  multiply(5);
  const int64_t once = Info().pinned_bytes;
  EXPECT_GT(once, before);
  multiply(5);
  EXPECT_EQ(Info().pinned_bytes, once);
  for (const int64_t mebibytes : {8, 12, 16, 20, 40}) multiply(mebibytes);
  EXPECT_TRUE(
      Eventually([&] { return Info().pinned_bytes <= before + kBound; }));
}

}  // namespace
}  // namespace remul
