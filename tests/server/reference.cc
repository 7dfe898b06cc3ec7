#include "tests/server/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>

namespace remul::server {
namespace {

struct Format {
  int fraction_bits;
  int exponent_bits;
  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  // The gap between 1 and the next value, and between 0 and the next.
  double epsilon() const { return std::ldexp(1.0, -fraction_bits); }
  double smallest() const {
    return std::ldexp(1.0, 1 - bias() - fraction_bits);
  }
};

Format FormatOf(DType dtype) {
  switch (dtype) {
    case DType::kF16:
      return {10, 5};
    case DType::kBF16:
      return {7, 8};
    case DType::kF32:
      return {23, 8};
    case DType::kF64:
      break;
  }
  return {52, 11};
}

int64_t Count(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                         std::multiplies());
}

// The offset of the element that is number `index` in row-major order.
int64_t OffsetOf(int64_t index, const Dims& shape, const Dims& strides) {
  if (strides.empty()) return index;
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    offset += index % shape[axis] * strides[axis];
  return offset;
}

// Strides over `rank` axes that repeat the axes of `shape` which are 1 or
// absent.
Dims BroadcastStrides(const Dims& shape, size_t rank) {
  Dims strides(rank, 0);
  int64_t stride = 1;
  for (size_t i = 1; i <= shape.size(); stride *= shape[shape.size() - i++]) {
    if (shape[shape.size() - i] != 1) strides[rank - i] = stride;
  }
  return strides;
}

Dims ShapeOf(const Expected& expected) {
  const Dims& a = expected.a.shape;
  const Dims& b = expected.b.shape;
  Dims shape(std::max(a.size(), b.size()), 1);
  for (const Dims* operand : {&a, &b}) {
    for (size_t i = 3; i <= operand->size(); ++i) {
      if (shape[shape.size() - i] == 1)
        shape[shape.size() - i] = (*operand)[operand->size() - i];
    }
  }
  shape[shape.size() - 2] = a[a.size() - 2];
  shape.back() = b.back();
  return shape;
}

std::vector<int64_t> IndicesToCheck(int64_t count, int64_t n, int64_t k) {
  std::vector<int64_t> indices;
  if (count * k <= 30'000'000) {
    indices.resize(count);
    std::iota(indices.begin(), indices.end(), 0);
    return indices;
  }
  std::mt19937 random(1);
  const auto below = [&](int64_t end) {
    return std::uniform_int_distribution<int64_t>(0, end - 1)(random);
  };
  for (int64_t row = 0; row < count / n; ++row)
    indices.push_back(row * n + below(n));
  for (int64_t col = 0; col < n; ++col)
    indices.push_back(below(count / n) * n + col);
  for (int i = 0; i < 4000; ++i) indices.push_back(below(count));
  indices.push_back(count - 1);
  return indices;
}

}  // namespace

void Encode(double value, DType dtype, std::byte* to) {
  const Format format = FormatOf(dtype);
  const uint64_t infinity = ((uint64_t{1} << format.exponent_bits) - 1)
                            << format.fraction_bits;
  uint64_t bits = std::isnan(value)
                      ? infinity | uint64_t{1} << (format.fraction_bits - 1)
                      : infinity;
  if (std::isfinite(value)) {
    const int exponent = std::max(std::ilogb(value), 1 - format.bias());
    // The leading 1, if there is one, carries into the exponent's field.
    const auto digits = static_cast<uint64_t>(std::nearbyint(
        std::ldexp(std::abs(value), format.fraction_bits - exponent)));
    bits =
        std::min(infinity, (static_cast<uint64_t>(exponent + format.bias() - 1)
                            << format.fraction_bits) +
                               digits);
  }
  if (std::signbit(value))
    bits |= uint64_t{1} << (format.fraction_bits + format.exponent_bits);
  std::memcpy(to, &bits, SizeOf(dtype));
}

double Decode(DType dtype, const std::byte* from) {
  const Format format = FormatOf(dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, from, SizeOf(dtype));
  const uint64_t one = uint64_t{1} << format.fraction_bits;
  const uint64_t fraction = bits % one;
  const int top = (1 << format.exponent_bits) - 1;
  const int exponent = static_cast<int>(bits / one) & top;
  double value =
      std::ldexp(static_cast<double>(exponent == 0 ? fraction : one + fraction),
                 std::max(exponent, 1) - format.bias() - format.fraction_bits);
  if (exponent == top) value = fraction == 0 ? HUGE_VAL : std::nan("");
  return bits >> (format.fraction_bits + format.exponent_bits) != 0 ? -value
                                                                    : value;
}

Values RandomValues(DType dtype, Dims shape, std::mt19937& random) {
  Values values = Filled(std::move(shape), 0);
  for (double& value : values.data) {
    std::byte bytes[8];
    Encode(std::uniform_real_distribution(-1.0, 1.0)(random), dtype, bytes);
    value = Decode(dtype, bytes);
  }
  return values;
}

Values Filled(Dims shape, double value) {
  const int64_t count = Count(shape);
  return {std::move(shape), std::vector(count, value)};
}

Values ReadValues(DType dtype, const Dims& shape, const Dims& strides,
                  const std::byte* from) {
  Values values = Filled(shape, 0);
  for (int64_t i = 0; i < std::ssize(values.data); ++i)
    values.data[i] =
        Decode(dtype, from + OffsetOf(i, shape, strides) * SizeOf(dtype));
  return values;
}

void WriteValues(const Values& values, DType dtype, const Dims& strides,
                 std::byte* to) {
  for (int64_t i = 0; i < std::ssize(values.data); ++i)
    Encode(values.data[i], dtype,
           to + OffsetOf(i, values.shape, strides) * SizeOf(dtype));
}

::testing::AssertionResult Matches(const Values& d, const Expected& expected) {
  if (d.shape != ShapeOf(expected)) {
    return ::testing::AssertionFailure()
           << "the shape is " << DimsToString(d.shape) << ", not "
           << DimsToString(ShapeOf(expected));
  }
  const size_t rank = d.shape.size();
  const int64_t n = d.shape.back();
  const int64_t k = expected.alpha == 0 ? 0 : expected.a.shape.back();
  Dims a_strides = BroadcastStrides(expected.a.shape, rank);
  Dims b_strides = BroadcastStrides(expected.b.shape, rank);
  a_strides[rank - 1] = b_strides[rank - 2] = 0;
  const Dims c_strides =
      expected.beta != 0 ? BroadcastStrides(expected.c->shape, rank) : Dims();
  // A whole epsilon for each addition, since tensor cores truncate.
  const double sum_error =
      static_cast<double>(k + 3) *
      FormatOf(expected.input == DType::kF64 ? DType::kF64 : DType::kF32)
          .epsilon();
  const Format output = FormatOf(expected.output);

  for (const int64_t index : IndicesToCheck(std::ssize(d.data), n, k)) {
    const double* a = expected.a.data.data() +
                      (k > 0 ? OffsetOf(index, d.shape, a_strides) : 0);
    const double* b = expected.b.data.data() +
                      (k > 0 ? OffsetOf(index, d.shape, b_strides) : 0);
    long double sum = 0;
    double magnitude = 0;
    for (int64_t i = 0; i < k; ++i) {
      sum += static_cast<long double>(a[i]) * b[i * n];
      magnitude += std::abs(a[i] * b[i * n]);
    }
    const long double added =
        expected.beta != 0
            ? static_cast<long double>(expected.beta) *
                  expected.c->data[OffsetOf(index, d.shape, c_strides)]
            : 0;
    const long double want = expected.alpha * sum + added;
    const long double before_rounding =
        sum_error * (std::abs(expected.alpha) * magnitude + std::abs(added));
    const long double tolerance =
        before_rounding +
        output.epsilon() / 2 * (std::abs(want) + before_rounding) +
        output.smallest();
    const double got = d.data[index];
    if (std::isfinite(want)
            ? !(std::abs(got - want) <= tolerance)
            : !(got == want || (std::isnan(got) && std::isnan(want)))) {
      return ::testing::AssertionFailure()
             << "element " << index << " of " << DimsToString(d.shape) << " is "
             << got << ", not " << want << " to within " << tolerance;
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace remul::server
