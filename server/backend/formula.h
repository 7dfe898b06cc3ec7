#ifndef REMUL_SERVER_BACKEND_FORMULA_H_
#define REMUL_SERVER_BACKEND_FORMULA_H_

// The arithmetic of a Combination, for host and GPU code alike. Both are built
// without fused multiply-adds, so that they round at the same points.

#include <utility>

#include "server/backend/numbers.h"
#include "server/backend/operations.h"

namespace remul::server {

template <typename Real>
REMUL_HOST_DEVICE Real Activate(Activation activation, Real x) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kRelu) return x < 0 ? 0 : x;
  // Both are x / (1 + exp(-z)), since 1 + tanh(u) = 2 / (1 + exp(-2u)). In this
  // form nothing cancels or overflows.
  constexpr auto kLinear = static_cast<Real>(1.5957691216057308);
  constexpr auto kCubic = static_cast<Real>(1.5957691216057308 * 0.044715);
  const Real z =
      activation == Activation::kGelu ? x * (kLinear + kCubic * x * x) : x;
  const Real small = std::exp(-std::fabs(z));
  if (x < 0 && small == 0) return -small;
  return (x < 0 ? x * small : x) / (1 + small);
}

// Computes elements of d, before they are rounded, in the type `Number`.
template <typename Number>
class Formula {
 public:
  explicit Formula(const Combination& combination)
      : alpha_(ToNumber(combination.alpha)),
        beta_(ToNumber(combination.beta)),
        has_alpha_(combination.alpha != 1.0),
        has_beta_(combination.beta != 1.0),
        has_sums_(combination.sums.data != nullptr),
        has_c_(combination.c.data != nullptr),
        has_bias_(combination.bias.data != nullptr),
        has_row_scale_(combination.row_scale.data != nullptr),
        has_col_scale_(combination.col_scale.data != nullptr),
        activation_(combination.activation) {}

  // Asks `terms` for element `i` of those operands that exist.
  template <typename Terms>
  REMUL_HOST_DEVICE Number Evaluate(const Terms& terms, int i) const {
    Number value{};
    if (has_sums_) {
      Number factor = alpha_;
      if (has_row_scale_) factor = factor * terms.RowScale(i);
      if (has_col_scale_) factor = factor * terms.ColScale(i);
      // A complex 1 would turn an infinity into NaN.
      value = kIsComplex<Number> && !has_alpha_ ? terms.Sum(i)
                                                : factor * terms.Sum(i);
    }
    if (has_c_) {
      const Number c =
          kIsComplex<Number> && !has_beta_ ? terms.C(i) : beta_ * terms.C(i);
      value = has_sums_ ? value + c : c;
    }
    if (has_bias_) value = value + terms.Bias(i);
    if constexpr (kIsComplex<Number>) {
      return value;
    } else {
      return Activate(activation_, value);
    }
  }

 private:
  static Number ToNumber(Scalar scalar) {
    if constexpr (kIsComplex<Number>) {
      using Real = decltype(Number::real);
      return {static_cast<Real>(scalar.real()),
              static_cast<Real>(scalar.imag())};
    } else {
      return static_cast<Number>(scalar.real());
    }
  }

  Number alpha_;
  Number beta_;
  bool has_alpha_;
  bool has_beta_;
  bool has_sums_;
  bool has_c_;
  bool has_bias_;
  bool has_row_scale_;
  bool has_col_scale_;
  Activation activation_;
};

// The same combination, with its axes exchanged so that d is densest along its
// columns.
inline Combination AlongMemory(Combination combination) {
  const Block& d = combination.d;
  for (const int axis : {kRows, kBatch}) {
    if (d.size[axis] == 1 ||
        (d.size[kCols] > 1 && d.stride[kCols] <= d.stride[axis])) {
      continue;
    }
    for (Block* block :
         {&combination.sums, &combination.c, &combination.d, &combination.bias,
          &combination.row_scale, &combination.col_scale}) {
      std::swap(block->size[axis], block->size[kCols]);
      std::swap(block->stride[axis], block->stride[kCols]);
    }
  }
  return combination;
}

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_FORMULA_H_
