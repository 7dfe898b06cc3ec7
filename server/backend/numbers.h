#ifndef REMUL_SERVER_BACKEND_NUMBERS_H_
#define REMUL_SERVER_BACKEND_NUMBERS_H_

// Element types and their conversions, for host and GPU code alike. Each side
// brings its own 16-bit floats.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define REMUL_HOST_DEVICE __host__ __device__
#else
#define REMUL_HOST_DEVICE
#endif

namespace remul::server {

// The T whose bits are the low ones of `bits`.
template <typename T>
REMUL_HOST_DEVICE T FromBits(uint64_t bits) {
  T value;
  memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
}

template <typename T>
REMUL_HOST_DEVICE uint64_t ToBits(T value) {
  uint64_t bits = 0;
  memcpy(&bits, static_cast<const void*>(&value), sizeof(T));
  return bits;
}

template <typename Real>
struct Complex {
  REMUL_HOST_DEVICE Complex operator-() const { return {-real, -imag}; }
  REMUL_HOST_DEVICE Complex operator+(Complex other) const {
    return {real + other.real, imag + other.imag};
  }
  REMUL_HOST_DEVICE Complex operator*(Complex other) const {
    return {real * other.real - imag * other.imag,
            real * other.imag + imag * other.real};
  }

  Real real;
  Real imag;
};

template <typename T>
inline constexpr bool kIsComplex = false;
template <typename Real>
inline constexpr bool kIsComplex<Complex<Real>> = true;

// An 8-bit float, whose magnitudes from `kFirstSpecial` on are not finite.
template <int kFractionBits, uint32_t kFirstSpecial>
struct Float8 {
  REMUL_HOST_DEVICE explicit operator float() const {
    // Read as an f32, the fields differ by the exponent's bias alone.
    constexpr uint32_t kBias = (64 >> kFractionBits) - 1;
    constexpr uint32_t kRebias = (2 * 127 - kBias) << 23;
    const uint32_t magnitude = bits & 0x7fU;
    const uint32_t fields = (bits & 0x80U) << 24 | magnitude
                                                       << (23 - kFractionBits);
    return magnitude >= kFirstSpecial
               ? FromBits<float>(fields | 0x7f800000U)
               : FromBits<float>(fields) * FromBits<float>(kRebias);
  }

  uint8_t bits;
};
using Float8E4M3 = Float8<3, 0x7f>;
using Float8E5M2 = Float8<2, 0x7c>;

// A type with arithmetic that holds every T exactly.
template <typename T>
using Widened =
    std::conditional_t<sizeof(T) >= 4, T,
                       std::conditional_t<std::is_integral_v<T>, int, float>>;

template <typename T>
REMUL_HOST_DEVICE Widened<T> Widen(T value) {
  return static_cast<Widened<T>>(value);
}

template <typename T>
REMUL_HOST_DEVICE bool IsNan(T value) {
  if constexpr (std::is_integral_v<T>) {
    return false;
  } else {
    return std::isnan(value);
  }
}

// Rounds half to even. To i8 it saturates, and NaN is 0.
template <typename To, typename From>
REMUL_HOST_DEVICE To Convert(From value) {
  const Widened<From> wide = Widen(value);
  if constexpr (std::is_same_v<To, int8_t>) {
    return static_cast<int8_t>(IsNan(wide)   ? 0
                               : wide < -128 ? -128
                               : wide > 127  ? 127
                                             : std::rint(wide));
  } else {
    return static_cast<To>(wide);
  }
}

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_NUMBERS_H_
