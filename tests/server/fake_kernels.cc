// The fake's versions of the kernels that the CPU device has no use for.

#include <gtest/gtest.h>

#include <Eigen/Core>
#include <cstdlib>
#include <vector>

#include "common/layout.h"
#include "server/backend/cpu/kernels.h"
#include "server/backend/emulation.h"
#include "server/backend/product_group.h"
#include "tests/server/fake_device.h"

namespace remul::server {
namespace {

MatrixBatch MatrixOf(const std::byte* data, DType dtype, int64_t rows,
                     int64_t cols, int64_t leading,
                     Space space = Space::kDevice) {
  return {.data = const_cast<std::byte*>(data),
          .dtype = dtype,
          .space = space,
          .size = {1, rows, cols},
          .stride = {0, leading < 0 ? 1 : leading, leading < 0 ? -leading : 1}};
}

template <typename T>
T& At(const MatrixBatch& matrices, int64_t matrix, int64_t row, int64_t col) {
  return reinterpret_cast<T*>(matrices.data)[matrix * matrices.stride[kBatch] +
                                             row * matrices.stride[kRows] +
                                             col * matrices.stride[kCols]];
}

MatrixBatch BytesOf(const LineRanges& ranges, int64_t lines) {
  const int64_t bytes = lines * ranges.batch * int64_t{sizeof(LineRange)};
  return MatrixOf(reinterpret_cast<std::byte*>(ranges.data), DType::kI8, 1,
                  bytes, bytes);
}

float ProductAt(const Unscaling& unscaling, int64_t matrix, int64_t row,
                int64_t col) {
  const LineRange a = unscaling.a_ranges.Of(matrix, row);
  const LineRange b = unscaling.b_ranges.Of(matrix, col);
  float sum = At<float>(unscaling.sums, matrix, row, col);
  if (!NeedsF32(a.kind(), b.kind(), sum))
    return std::ldexp(sum, a.exponent() + b.exponent());
  sum = 0;
  for (int64_t k = 0; k < unscaling.a_lines.size[kCols]; ++k) {
    sum += At<float>(unscaling.a_lines, matrix, row, k) *
           At<float>(unscaling.b_lines, matrix, col, k);
  }
  return sum;
}

}  // namespace

absl::Status FakeDevice::GemmGroup(Stream stream, const ProductGroup& group) {
  ++counts_.gemms;
  EXPECT_LE(group.products.size(), ProductGroup::kMostProducts);
  EXPECT_TRUE(SizeOf(group.input) > 1 && !IsComplex(group.input));
  const std::vector products(group.products.begin(), group.products.end());
  return Launch(stream, [this, group, products] {
    const DType type = AccumulatorOf(group.input);
    for (const auto& [a, b, d, bias, m, n, k, a_leading, b_leading, d_leading] :
         products) {
      std::vector<std::byte> sums(SizeOf(type) * m * n);
      const Combination rest{
          .sums = MatrixOf(sums.data(), type, m, n, n),
          .d = MatrixOf(d, group.result, m, n, d_leading, Space::kHost),
          .bias = MatrixOf(bias, group.result, m, n, 0, Space::kHost),
          .alpha = group.alpha,
          .activation = group.activation};
      if (!Reaches(MatrixOf(a, group.input, m, k, a_leading)) ||
          !Reaches(MatrixOf(b, group.input, k, n, b_leading)) ||
          !Reaches(rest.d) || !Reaches(rest.bias))
        return;
      HostGemm({.types = {group.input, group.input, type},
                .batch = 1,
                .m = m,
                .n = n,
                .k = k,
                .a = {a_leading < 0, std::abs(a_leading), 0},
                .b = {b_leading < 0, std::abs(b_leading), 0},
                .d = {false, n, 0}},
               {a, b, sums.data(), 1, 0}, workspace_);
      HostCombine(rest);
    }
  });
}

absl::Status FakeDevice::Split(Stream stream, const Splitting& splitting) {
  const MatrixBatch& lines = splitting.lines;
  counts_.split_lines += lines.size[kBatch] * lines.size[kRows];
  EXPECT_EQ(splitting.ranges.batch, lines.size[kBatch]);
  EXPECT_EQ(lines.space, Space::kDevice);
  return Launch(stream, [splitting] {
    const auto [batch, count, depth] = splitting.lines.size;
    const int64_t padded = RoundUp(depth, Splitting::kDepthMultiple);
    const MatrixBatch high{
        .data = splitting.high,
        .dtype = DType::kF16,
        .size = {batch, count, padded},
        .stride = {splitting.batch_stride, splitting.pitch, 1}};
    MatrixBatch low = high;
    low.data = splitting.low;
    if (!Reaches(splitting.lines) || !Reaches(high) || !Reaches(low) ||
        !Reaches(BytesOf(splitting.ranges, count)))
      return;
    for (int64_t i = 0; i < batch * count; ++i) {
      const int64_t matrix = i / count;
      const int64_t line = i % count;
      const auto number = [&, depth = depth](int64_t k) {
        return k < depth ? At<float>(splitting.lines, matrix, line, k) : 0;
      };
      LineRange& range = splitting.ranges.Of(matrix, line) = {};
      for (int64_t k = 0; k < depth; ++k) range.Include(number(k));
      const int exponent = range.exponent();
      for (int64_t k = 0; k < padded; ++k) {
        const HalfPair<Eigen::half> pair(number(k), exponent);
        At<Eigen::half>(high, matrix, line, k) = pair.high;
        At<Eigen::half>(low, matrix, line, k) = pair.low;
      }
    }
  });
}

absl::Status FakeDevice::Unscale(Stream stream, const Unscaling& unscaling) {
  EXPECT_TRUE(unscaling.activation == Activation::kNone ||
              unscaling.activation == Activation::kRelu);
  EXPECT_TRUE(unscaling.d.size[kCols] == 1 || unscaling.d.stride[kCols] == 1);
  return Launch(stream, [unscaling] {
    const auto [batch, rows, cols] = unscaling.d.size;
    if (!Reaches(unscaling.a_lines) || !Reaches(unscaling.b_lines) ||
        !Reaches(BytesOf(unscaling.a_ranges, rows)) ||
        !Reaches(BytesOf(unscaling.b_ranges, cols)) ||
        !Reaches(unscaling.sums) || !Reaches(unscaling.d))
      return;
    for (int64_t i = 0; i < batch * rows; ++i) {
      for (int64_t col = 0; col < cols; ++col) {
        auto& d = At<float>(unscaling.d, i / rows, i % rows, col);
        d = Activated(
            unscaling.activation,
            unscaling.alpha * ProductAt(unscaling, i / rows, i % rows, col) +
                (unscaling.beta == 0 ? 0 : unscaling.beta * d) +
                (unscaling.bias == nullptr ? 0 : unscaling.bias[col]));
      }
    }
  });
}

}  // namespace remul::server
