#include <algorithm>
#include <limits>
#include <random>

#include "client/cpp/base/packing.h"
#include "tests/client/cpp/fixture.h"

namespace remul {
namespace {

using internal::Packing;

TEST(ViewTest, SlicesAsPythonDoes) {
  const Floats digits = {0, 1, 2, 3, 4, 5};
  const View view(digits.data(), {6});
  constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
  EXPECT_EQ(Values(view.Slice(0, 1, 4)), (Floats{1, 2, 3}));
  EXPECT_EQ(Values(view.Slice(-1, -2, {})), (Floats{4, 5}));
  EXPECT_EQ(Values(view.Slice(0, -99, 99, 4)), (Floats{0, 4}));
  EXPECT_EQ(Values(view.Slice(0, {}, {}, -2)), (Floats{5, 3, 1}));
  EXPECT_EQ(Values(view.Slice(0, 4, 1, -1)), (Floats{4, 3, 2}));
  EXPECT_EQ(Values(view.Slice(0, {}, kLeast, kLeast)), (Floats{5}));
  EXPECT_EQ(Values(view.Slice(0, 4, 1)), Floats());
  EXPECT_EQ(Values(view.Slice(0, {}, {}, -1).Slice(0, 1, 3)), (Floats{4, 3}));
}

TEST(ViewTest, AMistakeSticks) {
  const Geometry matrix(DType::kF32, {2, 3});
  EXPECT_THAT(matrix.Slice(2, 0, 1).Transposed().Slice(0, 0, 1, 0).status(),
              FailsWith(Code::kInvalidArgument, "axis 2"));
  EXPECT_THAT(matrix.Slice(0, 0, 1, 0).status(),
              FailsWith(Code::kInvalidArgument, "step 0"));
  EXPECT_THAT(Geometry(DType::kF32, {2, -3}).status(),
              FailsWith(Code::kInvalidArgument, "shape[1] is -3"));
  EXPECT_THAT(
      Geometry(DType::kF32, {int64_t{1} << 40, int64_t{1} << 40}).status(),
      FailsWith(Code::kInvalidArgument, "2^60"));
  EXPECT_THAT(Geometry(DType::kF32, {2, 3}, {1}).status(),
              FailsWith(Code::kInvalidArgument, "strides"));
}

TEST(ViewTest, PermutesAsNumPyDoes) {
  const Floats digits = {0, 1, 2, 3, 4, 5};
  const View view(digits.data(), {1, 2, 3});
  EXPECT_EQ(view.Permuted({2, 0, 1}).shape(), (Dims{3, 1, 2}));
  EXPECT_EQ(Values(view.Permuted({-1, 0, 1})), (Floats{0, 3, 1, 4, 2, 5}));
  for (const Dims& axes : {Dims{0, 1}, {0, 1, 1}, {0, 1, 3}, {0, 1, -4}}) {
    EXPECT_THAT(view.Permuted(axes).geometry().status(),
                FailsWith(Code::kInvalidArgument, "each of its axes once"));
  }
}

TEST(ViewTest, AReshapeKeepsTheOrderOrIsRefused) {
  const Array memory = Numbers({4, 6, 4}, 1);
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 1000; ++round) {
    Dims axes = {0, 1, 2};
    std::shuffle(axes.begin(), axes.end(), random);
    const View view = memory.view().Permuted(axes).Slice(
        round % 3, {}, {}, std::array{1, 2, -1, 9}[random() % 4]);
    Dims shape;
    for (int64_t left = view.geometry().elements(); left > 1;) {
      const int64_t size = 1 + static_cast<int64_t>(random() % left);
      if (left % size == 0) left /= shape.emplace_back(size);
      if (shape.size() == 5) shape.push_back(std::exchange(left, 1));
    }
    shape[random() % shape.size()] = -1;
    const View reshaped = view.Reshaped(shape);
    if (reshaped.geometry().status().ok()) {
      ASSERT_EQ(Values(reshaped), Values(view));
    } else {
      ++refused;
      ASSERT_THAT(reshaped.geometry().status(),
                  FailsWith(Code::kInvalidArgument, "needs a copy"));
      ASSERT_FALSE(Packing::RowMajor(view.geometry()).contiguous());
    }
  }
  EXPECT_THAT(refused, testing::AllOf(testing::Gt(50), testing::Lt(950)));
  for (const Dims& shape : {Dims{95}, {5, -1}, {-1, -1}, {0, -1}}) {
    EXPECT_THAT(memory.view().Reshaped(shape).geometry().status(),
                FailsWith(Code::kInvalidArgument, "cannot reshape [4, 6, 4]"));
  }
}

TEST(PackingTest, KeepsColumnMajorOrderAndSendsABroadcastOnce) {
  const Geometry columns = Geometry(DType::kF32, {5, 7}).Transposed();
  EXPECT_TRUE(Packing::Natural(columns).contiguous());
  EXPECT_FALSE(Packing::RowMajor(columns).contiguous());
  EXPECT_EQ(Packing::Natural(Geometry(DType::kF32, {1000, 7}, {0, 1})).bytes(),
            28);
}

TEST(PackingTest, AnyViewSurvivesAnyCutIntoChunks) {
  std::mt19937 random(1);
  const auto below = [&](int limit) {
    return static_cast<int>(random() % limit);
  };
  for (uint32_t round = 0; round < 500; ++round) {
    SCOPED_TRACE(round);
    Dims shape(1 + below(4));
    for (int64_t& size : shape) size = 1 + below(6);
    Array source = Numbers(shape, round);
    Array target = Numbers(shape, round + 1);
    MutableView from = source.view();
    MutableView to = target.view();
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const int step = std::array{1, 1, 2, -1, -3}[below(5)];
      from = from.Slice(axis, {}, {}, step);
      to = to.Slice(axis, {}, {}, step);
    }
    if (below(2) == 0) {
      from = from.Transposed();
      to = to.Transposed();
    }
    const Packing packing = round % 2 == 0 ? Packing::Natural(from.geometry())
                                           : Packing::RowMajor(from.geometry());
    std::vector<std::byte> dense(packing.bytes());
    for (int64_t at = 0, end; at < packing.bytes(); at = end) {
      end = std::min(at + int64_t{4} * (1 + below(20)), packing.bytes());
      packing.PackRange(from.data(), at, end, &dense[at]);
      packing.UnpackRange(&dense[at], at, end, to.data());
    }
    ASSERT_EQ(Values(View(dense.data(), DType::kF32, from.shape(),
                          packing.strides())),
              Values(from));
    ASSERT_EQ(Values(to), Values(from));
  }
}

}  // namespace
}  // namespace remul
