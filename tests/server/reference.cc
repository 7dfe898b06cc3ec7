#include "tests/server/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>

namespace remul::server {
namespace {

using Wide = std::complex<long double>;

// For the exponents of normal doubles.
double PowerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// A floating-point format narrower than double.
struct Format {
  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint64_t sign() const {
    return uint64_t{1} << (fraction_bits + exponent_bits);
  }
  // The code after the largest number's: infinity, or else the only NaN.
  uint64_t overflow() const {
    return sign() - (has_infinity ? uint64_t{1} << fraction_bits : 1);
  }

  uint64_t CodeOf(double value) const {
    const double size = std::abs(value);
    const int exponent =
        std::max(static_cast<int>(std::bit_cast<uint64_t>(size) >> 52) - 1023,
                 1 - bias());
    uint64_t code = overflow();
    if (std::isnan(value)) code |= uint64_t{1} << (fraction_bits - 1);
    if (exponent <= bias() + 1) {
      // The leading 1, if there is one, carries into the exponent's field.
      const int64_t digits =
          std::llrint(size * PowerOfTwo(fraction_bits - exponent));
      code = std::min(code, (static_cast<uint64_t>(exponent + bias() - 1)
                             << fraction_bits) +
                                digits);
    }
    return std::signbit(value) ? code | sign() : code;
  }

  double ValueOf(uint64_t bits) const {
    const uint64_t code = bits & (sign() - 1);
    const uint64_t one = uint64_t{1} << fraction_bits;
    const int exponent = static_cast<int>(code >> fraction_bits);
    double size =
        static_cast<double>(exponent == 0 ? code : one + (code & (one - 1))) *
        PowerOfTwo(std::max(exponent, 1) - bias() - fraction_bits);
    if (code >= overflow())
      size = code == overflow() && has_infinity ? HUGE_VAL : std::nan("");
    return bits == code ? size : -size;
  }

  int fraction_bits;
  int exponent_bits;
  bool has_infinity = true;
};

Format FormatOf(DType dtype) {
  if (dtype == DType::kF16) return {10, 5};
  if (dtype == DType::kBF16) return {7, 8};
  if (dtype == DType::kF8E4M3) return {3, 4, false};
  if (dtype == DType::kF8E5M2) return {2, 5};
  return {23, 8};
}

bool HasDoubles(DType dtype) {
  return dtype == DType::kF64 || dtype == DType::kC128;
}
bool HasIntegers(DType dtype) {
  return dtype == DType::kI8 || dtype == DType::kI32 || dtype == DType::kI64;
}
int PartBytes(DType dtype) {
  return static_cast<int>(SizeOf(dtype)) / (IsComplex(dtype) ? 2 : 1);
}

double Rounded(long double value, DType dtype) {
  std::byte bytes[8];
  Encode(static_cast<double>(value), dtype, bytes);
  return Decode(dtype, bytes);
}

int64_t Count(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                         std::multiplies());
}

// The offset of the element that is number `index` in row-major order.
int64_t OffsetOf(int64_t index, const Dims& shape, const Dims& strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    offset += index % shape[axis] * strides[axis];
  return offset;
}

// Calls `visit(index, offset)` for each element, in row-major order.
template <typename Visit>
void ForEach(const Dims& shape, const Dims& strides, Visit visit) {
  const int64_t count = Count(shape);
  const int64_t run = strides.empty() ? count : shape.back();
  const int64_t step = strides.empty() ? 1 : strides.back();
  for (int64_t first = 0; first < count; first += run) {
    const int64_t offset =
        strides.empty() ? 0 : OffsetOf(first, shape, strides);
    for (int64_t i = 0; i < run; ++i) visit(first + i, offset + i * step);
  }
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

// The view of `values` with these sizes and strides, its axes in the order
// `axes`.
Values Gather(const Values& values, const Dims& shape, const Dims& strides,
              const Dims& axes) {
  Dims new_shape;
  Dims new_strides;
  for (const int64_t axis : axes) {
    new_shape.push_back(shape[axis]);
    new_strides.push_back(strides[axis]);
  }
  Values result = Filled(new_shape, 0);
  if (!values.imag.empty()) result.imag = result.data;
  ForEach(new_shape, new_strides, [&](int64_t index, int64_t offset) {
    result.data[index] = values.data[offset];
    if (!values.imag.empty()) result.imag[index] = values.imag[offset];
  });
  return result;
}

std::complex<double> At(const Values& values, int64_t index) {
  return {values.data[index], values.imag.empty() ? 0 : values.imag[index]};
}

bool Same(double x, double y) {
  return x == y || (std::isnan(x) && std::isnan(y));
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

long double Activated(long double x, Expected::Function function) {
  switch (function) {
    case Expected::Function::kNone:
      break;
    case Expected::Function::kRelu:
      return x < 0 ? 0 : x;
    case Expected::Function::kGelu:
      return x / 2 *
             (1 + std::tanh(std::sqrt(2 / std::numbers::pi_v<long double>) *
                            (x + 0.044715L * x * x * x)));
    case Expected::Function::kSilu:
      return x / (1 + std::exp(-x));
  }
  return x;
}

// The elements of an Expected before they are rounded.
class ExactProduct {
 public:
  struct Element {
    Wide value;
    // How far each part may be off.
    long double bound;
  };

  ExactProduct(const Expected& expected, const Dims& shape)
      : of_(expected),
        shape_(shape),
        k_(expected.alpha == 0.0 ? 0 : expected.a.shape.back()),
        epsilon_(HasDoubles(of_.input) || HasIntegers(of_.output) ? 0x1p-52
                                                                  : 0x1p-23),
        a_(Spread(&of_.a)),
        b_(Spread(&of_.b)),
        c_(Spread(of_.beta != 0.0 ? of_.c : nullptr)),
        bias_(Spread(of_.bias)),
        scale_a_(SpreadScale(of_.scale_a, /*by_row=*/true)),
        scale_b_(SpreadScale(of_.scale_b, /*by_row=*/false)) {
    a_.strides[shape.size() - 1] = b_.strides[shape.size() - 2] = 0;
  }

  int64_t k() const { return k_; }

  Element operator[](int64_t index) const {
    const Element sum = IsComplex(of_.input) ? ComplexOf(index) : RealOf(index);
    if (of_.activation == Expected::Function::kNone) return sum;
    const long double x = sum.value.real();
    const long double y = Activated(x, of_.activation);
    if (of_.activation == Expected::Function::kRelu)
      return {y, x + sum.bound < 0 ? 0 : sum.bound};
    const bool quick_tanh = of_.gpu &&
                            of_.activation == Expected::Function::kGelu &&
                            SizeOf(of_.output) == 2;
    // Neither function has a slope above 1.13.
    return {y, 1.13 * sum.bound +
                   (quick_tanh ? 0x1p-11 : 8 * epsilon_) * std::abs(x)};
  }

 private:
  // An operand, broadcast over the result.
  struct Spreading {
    const Values* values = nullptr;
    Dims strides;
  };

  Spreading Spread(const Values* values) const {
    if (values == nullptr) return {};
    return {values, BroadcastStrides(values->shape, shape_.size())};
  }
  Spreading SpreadScale(const Values* scale, bool by_row) const {
    if (scale == nullptr || k_ == 0) return {};
    Dims shape = scale->shape;
    if (!shape.empty()) shape.insert(shape.end() - (by_row ? 0 : 1), 1);
    return {scale, BroadcastStrides(shape, shape_.size())};
  }
  int64_t Find(const Spreading& operand, int64_t index) const {
    return OffsetOf(index, shape_, operand.strides);
  }
  std::complex<double> Get(const Spreading& operand, int64_t index,
                           double absent) const {
    return operand.values != nullptr ? At(*operand.values, Find(operand, index))
                                     : absent;
  }

  // From the sizes of the scaled products, and of what is added to them.
  long double Bound(long double products, long double added) const {
    // A whole epsilon for each addition, since tensor cores truncate.
    const int64_t additions = of_.input == DType::kI8 ? 1 : k_;
    long double bound = (additions + 3.0L) * epsilon_ * (products + added);
    if (of_.tf32) bound += 0x1p-9 * products;
    if (of_.gpu && IsFp8(of_.input))
      bound += std::min<int64_t>(k_, 128) * 0x1p-13L * products;
    return bound;
  }

  Element RealOf(int64_t index) const {
    const double* a = of_.a.data.data() + (k_ > 0 ? Find(a_, index) : 0);
    const double* b = of_.b.data.data() + (k_ > 0 ? Find(b_, index) : 0);
    const int64_t n = shape_.back();
    long double sum = 0;
    double size = 0;
    for (int64_t i = 0; i < k_; ++i) {
      sum += static_cast<long double>(a[i]) * b[i * n];
      size += std::abs(a[i] * b[i * n]);
    }
    const double alpha = of_.alpha.real();
    const double beta = of_.beta.real();
    const double scale_a = Get(scale_a_, index, 1).real();
    const double scale_b = Get(scale_b_, index, 1).real();
    const double c = Get(c_, index, 0).real();
    const double bias = Get(bias_, index, 0).real();
    // An integer result is defined by these very operations in double.
    if (HasIntegers(of_.output)) {
      return {alpha * scale_a * scale_b * static_cast<double>(sum) + beta * c +
                  bias,
              0};
    }
    const long double factor =
        static_cast<long double>(alpha) * scale_a * scale_b;
    const long double added = static_cast<long double>(beta) * c;
    return {factor * sum + added + bias,
            Bound(std::abs(factor) * size, std::abs(added) + std::abs(bias))};
  }

  Element ComplexOf(int64_t index) const {
    const int64_t first_a = k_ > 0 ? Find(a_, index) : 0;
    const int64_t first_b = k_ > 0 ? Find(b_, index) : 0;
    const int64_t n = shape_.back();
    Wide sum = 0;
    double size = 0;
    for (int64_t i = 0; i < k_; ++i) {
      const std::complex<double> a = At(of_.a, first_a + i);
      const std::complex<double> b = At(of_.b, first_b + i * n);
      sum += Wide(a) * Wide(b);
      size += std::sqrt(std::norm(a) * std::norm(b));
    }
    const Wide added = Wide(of_.beta) * Wide(Get(c_, index, 0));
    const Wide bias = Get(bias_, index, 0);
    const auto modulus = [](const Wide& z) { return std::sqrt(std::norm(z)); };
    return {
        Wide(of_.alpha) * sum + added + bias,
        2 * Bound(modulus(of_.alpha) * size, modulus(added) + modulus(bias))};
  }

  const Expected& of_;
  const Dims shape_;
  const int64_t k_;
  const double epsilon_;
  Spreading a_, b_, c_, bias_, scale_a_, scale_b_;
};

// Whether `got` is the rounding of a number within `bound` of `want`.
bool Admits(double got, long double want, long double bound, DType dtype) {
  if (!std::isfinite(want)) return Same(got, Rounded(want, dtype));
  return Rounded(want - bound, dtype) <= got &&
         got <= Rounded(want + bound, dtype);
}

::testing::AssertionResult WrongShape(const Dims& got, const Dims& want) {
  return ::testing::AssertionFailure() << "the shape is " << DimsToString(got)
                                       << ", not " << DimsToString(want);
}

}  // namespace

void Encode(double value, DType dtype, std::byte* to) {
  uint64_t bits = 0;
  if (HasDoubles(dtype)) {
    bits = std::bit_cast<uint64_t>(value);
  } else if (!HasIntegers(dtype)) {
    bits = FormatOf(dtype).CodeOf(value);
  } else if (!std::isnan(value)) {
    // Past 2^53 a double no longer holds every integer.
    const double end = PowerOfTwo(std::min(8 * PartBytes(dtype) - 1, 53));
    bits = std::llrint(std::clamp(value, -end, end - 1));
  }
  for (int i = 0; i < PartBytes(dtype); ++i)
    to[i] = static_cast<std::byte>(bits >> (8 * i));
}

double Decode(DType dtype, const std::byte* from) {
  uint64_t bits = 0;
  for (int i = 0; i < PartBytes(dtype); ++i)
    bits |= std::to_integer<uint64_t>(from[i]) << (8 * i);
  if (HasDoubles(dtype)) return std::bit_cast<double>(bits);
  if (!HasIntegers(dtype)) return FormatOf(dtype).ValueOf(bits);
  const int unused = 64 - 8 * PartBytes(dtype);
  return static_cast<double>(static_cast<int64_t>(bits << unused) >> unused);
}

Values RandomValues(DType dtype, Dims shape, std::mt19937& random) {
  if (HasIntegers(dtype))
    return RandomIntegers(std::move(shape), -128, 127, random);
  Values values = Filled(std::move(shape), 0);
  if (IsComplex(dtype)) values.imag = values.data;
  const Format format = FormatOf(dtype);
  for (std::vector<double>* part : {&values.data, &values.imag}) {
    for (double& value : *part) {
      value = static_cast<int32_t>(random()) * 0x1p-31;
      value = HasDoubles(dtype)
                  ? value + static_cast<double>(random()) * 0x1p-63
                  : format.ValueOf(format.CodeOf(value));
    }
  }
  return values;
}

Values RandomIntegers(Dims shape, int least, int most, std::mt19937& random,
                      double unit) {
  Values values = Filled(std::move(shape), 0);
  std::uniform_int_distribution draw(least, most);
  for (double& value : values.data) value = draw(random) * unit;
  return values;
}

Values Filled(Dims shape, double value) {
  const int64_t count = Count(shape);
  return {std::move(shape), std::vector(count, value)};
}

Values ReadValues(DType dtype, const Dims& shape, const Dims& strides,
                  const std::byte* from) {
  Values values = Filled(shape, 0);
  if (IsComplex(dtype)) values.imag = values.data;
  ForEach(shape, strides, [&](int64_t index, int64_t offset) {
    const std::byte* element = from + offset * SizeOf(dtype);
    values.data[index] = Decode(dtype, element);
    if (IsComplex(dtype))
      values.imag[index] = Decode(dtype, element + PartBytes(dtype));
  });
  return values;
}

void WriteValues(const Values& values, DType dtype, const Dims& strides,
                 std::byte* to) {
  ForEach(values.shape, strides, [&](int64_t index, int64_t offset) {
    std::byte* element = to + offset * SizeOf(dtype);
    Encode(values.data[index], dtype, element);
    if (IsComplex(dtype))
      Encode(At(values, index).imag(), dtype, element + PartBytes(dtype));
  });
}

Values Permuted(const Values& values, const Dims& axes) {
  return Gather(values, values.shape,
                BroadcastStrides(values.shape, values.shape.size()), axes);
}

Values Transposed(const Values& values) {
  Dims axes(values.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[axes.size() - 2], axes.back());
  return Permuted(values, axes);
}

Values Conjugated(Values values) {
  for (double& part : values.imag) part = -part;
  return values;
}

Dims ProductShape(const Dims& a, const Dims& b) {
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

Values Evaluate(const Expected& expected) {
  Values d = Filled(ProductShape(expected.a.shape, expected.b.shape), 0);
  const ExactProduct exact(expected, d.shape);
  for (int64_t i = 0; i < std::ssize(d.data); ++i) {
    const Wide value = exact[i].value;
    d.data[i] = Rounded(value.real(), expected.output);
    if (IsComplex(expected.output))
      d.imag.push_back(Rounded(value.imag(), expected.output));
  }
  return d;
}

::testing::AssertionResult Matches(const Values& d, const Expected& expected) {
  const Dims shape = ProductShape(expected.a.shape, expected.b.shape);
  if (d.shape != shape) return WrongShape(d.shape, shape);
  const ExactProduct exact(expected, shape);
  for (const int64_t index :
       IndicesToCheck(std::ssize(d.data), shape.back(), exact.k())) {
    const auto [want, bound] = exact[index];
    const std::complex<double> got = At(d, index);
    if (!Admits(got.real(), want.real(), bound, expected.output) ||
        (IsComplex(expected.output) &&
         !Admits(got.imag(), want.imag(), bound, expected.output))) {
      return ::testing::AssertionFailure()
             << "element " << index << " of " << DimsToString(shape) << " is "
             << got << ", which is no rounding of " << want << " to within "
             << bound;
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult SameValues(const Values& got, const Values& want) {
  if (got.shape != want.shape) return WrongShape(got.shape, want.shape);
  if (got.data.size() != want.data.size())
    return ::testing::AssertionFailure() << "one has no elements";
  for (int64_t i = 0; i < std::ssize(want.data); ++i) {
    if (!Same(got.data[i], want.data[i]) ||
        !Same(At(got, i).imag(), At(want, i).imag())) {
      return ::testing::AssertionFailure()
             << "element " << i << " of " << DimsToString(want.shape) << " is "
             << At(got, i) << ", not " << At(want, i);
    }
  }
  return ::testing::AssertionSuccess();
}

std::pair<Values, Values> SummedInto(const Dims& shape, const Values& x,
                                     const Values& y) {
  const Dims whole = ProductShape(x.shape, y.shape);
  const int64_t rows = std::ssize(whole) - 2;
  const int64_t lacking = std::ssize(whole) - std::ssize(shape);
  Dims kept;
  Dims summed;
  int64_t depth = x.shape.back();
  for (int64_t axis = 0; axis < rows; ++axis) {
    const bool sums = axis < lacking || shape[axis - lacking] == 1;
    (sums ? summed : kept).push_back(axis);
    if (sums) depth *= whole[axis];
  }
  // The summed axes go just before the inner one, and become part of it.
  const auto fold = [&](const Values& operand, int inner) {
    Dims sizes = whole;
    std::copy(operand.shape.end() - 2, operand.shape.end(), sizes.end() - 2);
    Dims axes = kept;
    axes.insert(axes.end(), {rows, rows + 1});
    axes.insert(axes.end() - 2 + inner, summed.begin(), summed.end());
    Values result = Gather(operand, sizes,
                           BroadcastStrides(operand.shape, sizes.size()), axes);
    result.shape = shape;
    result.shape[shape.size() - 2 + inner] = depth;
    return result;
  };
  return {fold(x, 1), fold(y, 0)};
}

std::pair<Values, Values> Largest(const Values& source, int64_t k) {
  const int64_t n = source.shape.back();
  Values values{source.shape};
  values.shape.back() = k;
  Values indices = values;
  std::vector<int64_t> order(n);
  for (int64_t first = 0; first < std::ssize(source.data); first += n) {
    const double* row = source.data.data() + first;
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + k, order.end(),
                      [&](int64_t i, int64_t j) {
                        if (Same(row[i], row[j])) return i < j;
                        return std::isnan(row[i]) || row[i] > row[j];
                      });
    for (int64_t i = 0; i < k; ++i) {
      values.data.push_back(row[order[i]]);
      indices.data.push_back(static_cast<double>(order[i]));
    }
  }
  return {std::move(values), std::move(indices)};
}

}  // namespace remul::server
