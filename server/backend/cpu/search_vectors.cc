// The loops here have no branches, so that the compiler vectorises them.

#include "server/backend/cpu/search_vectors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "server/backend/cpu/simd.h"

namespace remul::server {
namespace {

// Between these, no score overflows and no cosine divides by zero.
constexpr double kMostSquare = 1e36;
constexpr double kLeastSquare = 1e-36;
// It rounds to infinity in f16.
constexpr float kHalfOverflow = 65520;

uint32_t Bits(float value) { return std::bit_cast<uint32_t>(value); }
float Float(uint32_t bits) { return std::bit_cast<float>(bits); }

float FromHalf(uint16_t half) {
  const uint32_t magnitude = half & 0x7fffU;
  const uint32_t rebias = magnitude >= 0x7c00 ? 224U << 23 : 112U << 23;
  const uint32_t small =
      Bits(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  return Float((half & 0x8000U) << 16 |
               (magnitude < 0x400 ? small : (magnitude << 13) + rebias));
}

// These round half to even, and take only what stays finite.
uint16_t ToHalf(float value) {
  const uint32_t magnitude = Bits(value) & 0x7fffffffU;
  const uint32_t small = Bits(Float(magnitude) + 0.5F) - Bits(0.5F);
  const uint32_t normal =
      (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  return static_cast<uint16_t>((Bits(value) >> 16 & 0x8000U) |
                               (magnitude < 113U << 23 ? small : normal));
}
uint16_t ToBFloat16(float value) {
  return static_cast<uint16_t>(
      (Bits(value) + 0x7fff + (Bits(value) >> 16 & 1)) >> 16);
}
int8_t ToInt8(float value) {
  return static_cast<int8_t>(Bits(value + 0x1.8p23F));
}

template <typename T, typename Convert>
void Load(const std::byte* from, std::span<float> to, Convert convert) {
  const auto* elements = reinterpret_cast<const T*>(from);
  for (size_t i = 0; i < to.size(); ++i) to[i] = convert(elements[i]);
}

void Widen(DType dtype, const std::byte* from, std::span<float> to) {
  const auto cast = [](auto value) { return static_cast<float>(value); };
  switch (dtype) {
    case DType::kF16:
      return Load<uint16_t>(from, to, [](uint16_t x) { return FromHalf(x); });
    case DType::kBF16:
      return Load<uint16_t>(
          from, to, [](uint16_t x) { return Float(uint32_t{x} << 16); });
    case DType::kF64:
      return Load<double>(from, to, cast);
    case DType::kI8:
      return Load<int8_t>(from, to, cast);
    default:
      std::memcpy(to.data(), from, to.size_bytes());
  }
}

template <typename Convert>
void Store(std::span<const float> from, std::byte* to, Convert convert) {
  auto* elements = reinterpret_cast<decltype(convert(0.0F))*>(to);
  for (size_t i = 0; i < from.size(); ++i) elements[i] = convert(from[i]);
}

// NaN if any is.
float LargestMagnitude(std::span<const float> values) {
  int32_t largest = 0;
  for (const float value : values)
    largest = std::max(largest, std::bit_cast<int32_t>(value) & 0x7fffffff);
  return std::bit_cast<float>(largest);
}

double SumOfSquares(std::span<const float> values) {
  constexpr size_t kLanes = 32;
  std::array<double, kLanes> sums{};
  for (; values.size() >= kLanes; values = values.subspan(kLanes)) {
    for (size_t i = 0; i < kLanes; ++i)
      sums[i] += double{values[i]} * values[i];
  }
  for (size_t i = 0; i < values.size(); ++i)
    sums[i] += double{values[i]} * values[i];
  return std::reduce(sums.begin(), sums.end());
}

// Writes `factor` times the values as `dtype`, and zeros up to `pitch`. Gives
// the sum of the squares of what it wrote.
double Narrow(std::span<float> values, float factor, DType dtype, std::byte* to,
              int64_t pitch) {
  switch (dtype) {
    case DType::kF16:
      Store(values, to, [=](float x) { return ToHalf(x * factor); });
      break;
    case DType::kBF16:
      Store(values, to, [=](float x) { return ToBFloat16(x * factor); });
      break;
    case DType::kI8:
      Store(values, to, [=](float x) { return ToInt8(x * factor); });
      break;
    default:
      Store(values, to, [=](float x) { return x * factor; });
  }
  const int64_t bytes = std::ssize(values) * SizeOf(dtype);
  std::memset(to + bytes, 0, pitch - bytes);
  Widen(dtype, to, values);
  return SumOfSquares(values);
}

absl::Status TooLong() {
  return absl::InvalidArgumentError(
      "has a length above 1e18, so its scores would overflow");
}

absl::Status CheckLargest(float largest) {
  if (!std::isfinite(largest))
    return absl::InvalidArgumentError("has a NaN or an infinity");
  return double{largest} * largest > kMostSquare ? TooLong() : absl::OkStatus();
}

absl::Status CheckSquare(Metric metric, double square) {
  if (metric == Metric::kCosine && square < kLeastSquare)
    return absl::InvalidArgumentError(
        "is zero, or rounds to zero, and so has no cosine");
  return square > kMostSquare ? TooLong() : absl::OkStatus();
}

}  // namespace

void WidenElements(DType dtype, const std::byte* from, std::span<float> to) {
  WithSimd([=](auto /*lanes*/) { Widen(dtype, from, to); });
}

absl::Status EncodeVector(const IndexFormat& format, std::span<float> values,
                          std::byte* to, RowInfo& info) {
  const float largest =
      WithSimd([=](auto /*lanes*/) { return LargestMagnitude(values); });
  if (absl::Status status = CheckLargest(largest); !status.ok()) return status;
  if (format.dtype == DType::kF16 && largest >= kHalfOverflow)
    return absl::InvalidArgumentError(
        "has an element above 65504, which f16 cannot hold");
  const bool scaled = format.dtype == DType::kI8 && largest > 1e-30F;
  info.scale = scaled ? largest / 127 : 1;
  const double square = WithSimd([&](auto /*lanes*/) {
                          return Narrow(values, scaled ? 127 / largest : 1,
                                        format.dtype, to, format.pitch());
                        }) *
                        info.scale * info.scale;
  info.square = static_cast<float>(std::min(square, kMostSquare));
  return CheckSquare(format.metric, square);
}

absl::Status EncodeQuery(const IndexFormat& format, std::span<float> values,
                         std::byte* to, QueryScale& scale) {
  const float largest =
      WithSimd([=](auto /*lanes*/) { return LargestMagnitude(values); });
  if (absl::Status status = CheckLargest(largest); !status.ok()) return status;
  // A power of two moves it to the top of f16's range.
  const int shift = format.query_dtype() == DType::kF16 && largest > 0
                        ? std::min(14 - std::ilogb(largest), 100)
                        : 0;
  const double square = std::ldexp(
      WithSimd([&](auto /*lanes*/) {
        return Narrow(values, std::ldexp(1.0F, shift), format.query_dtype(), to,
                      format.query_pitch());
      }),
      -2 * shift);
  if (absl::Status status = CheckSquare(format.metric, square); !status.ok())
    return status;
  const double factor = format.metric == Metric::kCosine ? 1 / std::sqrt(square)
                        : format.metric == Metric::kL2   ? 2
                                                         : 1;
  scale = {static_cast<float>(std::ldexp(factor, -shift)),
           static_cast<float>(square)};
  return absl::OkStatus();
}

}  // namespace remul::server
