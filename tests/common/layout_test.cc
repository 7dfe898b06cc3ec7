#include "common/layout.h"

#include <limits>
#include <random>
#include <set>
#include <vector>

#include "common/strided_copy.h"
#include "tests/support/status_testing.h"

namespace remul {
namespace {

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

std::vector<int64_t> Offsets(const Dims& shape, const Dims& strides,
                             int64_t offset) {
  std::vector<int64_t> offsets = {offset};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<int64_t> finer;
    for (const int64_t start : offsets) {
      for (int64_t i = 0; i < shape[axis]; ++i)
        finer.push_back(start + i * strides[axis]);
    }
    offsets = finer;
  }
  return offsets;
}

TEST(LayoutTest, RefusesSizesThatAreNegativeOrWrap) {
  constexpr int64_t kBig = int64_t{1} << 32;
  EXPECT_THAT(Layout::Create(DType::kF32, Dims{2, -3}),
              FailsWith(kInvalid, "shape[1] is -3"));
  EXPECT_THAT(Layout::Create(DType::kF32, Dims{kBig, kBig}),
              FailsWith(kInvalid, "4294967296"));
  EXPECT_THAT(Layout::Create(DType::kF32, Dims{kBig, kBig, 0}),
              FailsWith(kInvalid, "shape"));
  EXPECT_THAT(Layout::Create(DType::kF32, Dims{kBig}, Dims{kBig}),
              FailsWith(kInvalid, "strides"));
  EXPECT_THAT(Layout::Create(DType::kF32, Dims{2}, Dims{-1}),
              FailsWith(kInvalid, "strides[0] is -1"));
  EXPECT_THAT(Layout::Create(DType::kF32, Dims{2}, Dims{1, 1}),
              FailsWith(kInvalid, "strides has 2"));
  EXPECT_THAT(Layout::Create(DType::kF32, Dims{2}, {},
                             std::numeric_limits<int64_t>::max()),
              FailsWith(kInvalid, "offset"));
}

TEST(LayoutTest, AgreesWithAListOfItsElements) {
  std::mt19937 random(3);
  int writable = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    Dims shape(random() % 4);
    Dims strides(shape.size());
    for (int64_t& size : shape) size = static_cast<int64_t>(random() % 4);
    for (int64_t& stride : strides) stride = static_cast<int64_t>(random() % 7);
    const auto offset = static_cast<int64_t>(random() % 3);
    REMUL_ASSERT_OK_AND_ASSIGN(
        const Layout layout,
        Layout::Create(DType::kF16, shape, strides, offset));
    SCOPED_TRACE(layout.ToString());
    const std::vector<int64_t> offsets = Offsets(shape, strides, offset);
    const std::set distinct(offsets.begin(), offsets.end());
    ASSERT_EQ(Offsets(layout.shape(), layout.strides(), offset), offsets);
    ASSERT_EQ(layout.elements(), offsets.size());
    ASSERT_EQ(layout.end(), offsets.empty() ? 0 : *distinct.rbegin() + 1);
    ASSERT_EQ(layout.IsPacked(),
              offsets == Offsets({layout.elements()}, {1}, offset));
    ASSERT_TRUE(!layout.IsWritable() || distinct.size() == offsets.size());
    writable += layout.IsWritable() && !layout.IsPacked() ? 1 : 0;
  }
  EXPECT_GT(writable, 500);
}

TEST(LayoutTest, BroadcastsAsNumPyDoes) {
  EXPECT_EQ(BroadcastShapes(Dims{2, 1, 0}, Dims{5, 1}).value(),
            (Dims{2, 5, 0}));
  EXPECT_THAT(BroadcastShapes(Dims{2}, Dims{3}),
              FailsWith(kInvalid, "[2] and [3]"));
  const Layout column = Layout::Create(DType::kF32, Dims{3, 1}).value();
  EXPECT_EQ(column.BroadcastTo(Dims{2, 3, 4}).value().strides(),
            (Dims{0, 1, 0}));
  EXPECT_THAT(column.BroadcastTo(Dims{1, 4}), FailsWith(kInvalid, "[3, 1]"));
}

TEST(CopyStridedTest, TransposesAndReverses) {
  const Dims shape = {2, 35, 41};
  std::vector<int32_t> from(size_t{2} * 35 * 41);
  for (size_t i = 0; i < from.size(); ++i) from[i] = static_cast<int32_t>(i);
  std::vector<int32_t> to(from.size());
  CopyStrided(shape, 4, reinterpret_cast<std::byte*>(&from[1435]),
              Dims{-5740, 4, 140}, reinterpret_cast<std::byte*>(to.data()),
              Dims{5740, 164, 4});
  EXPECT_THAT(
      to, ::testing::ElementsAreArray(Offsets(shape, {-1435, 1, 35}, 1435)));
}

}  // namespace
}  // namespace remul
