#ifndef REMUL_SERVER_BACKEND_FORMULA_H_
#define REMUL_SERVER_BACKEND_FORMULA_H_

// The arithmetic of a Combination, for host and GPU code alike. Both are built
// without fused multiply-adds, so that they round at the same points.

#include <utility>

#include "server/backend/numbers.h"
#include "server/backend/operations.h"

namespace remul::server {

template <typename Real>
REMUL_HOST_DEVICE Real Relu(Real x) {
  return x < 0 ? 0 : x;
}

// x / (1 + exp(-z)), for z of the sign of x, in a form that neither cancels nor
// overflows.
template <typename Real>
REMUL_HOST_DEVICE Real Gate(Real x, Real z) {
  const Real small = std::exp(-std::fabs(z));
  const Real negative = small == 0 ? -small : x * small;
  return (x < 0 ? negative : x) / (1 + small);
}

// The tanh form, as 1 + tanh(u) is 2 / (1 + exp(-2u)).
template <typename Real>
REMUL_HOST_DEVICE Real Gelu(Real x) {
  // 2 * sqrt(2 / pi).
  constexpr double kSlope = 1.5957691216057308;
  return Gate(x, x * (static_cast<Real>(kSlope) +
                      static_cast<Real>(kSlope * 0.044715) * x * x));
}

template <typename Real>
REMUL_HOST_DEVICE Real Activated(Activation activation, Real x) {
  return activation == Activation::kRelu   ? Relu(x)
         : activation == Activation::kGelu ? Gelu(x)
         : activation == Activation::kSilu ? Gate(x, x)
                                           : x;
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

  // Sets `count` values. It asks `terms` for as many elements of those operands
  // that exist.
  template <typename Terms>
  REMUL_HOST_DEVICE void Evaluate(const Terms& terms, int count,
                                  Number* values) const {
    const auto set = [&](auto value_at) {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
      for (int i = 0; i < count; ++i) values[i] = value_at(i);
    };
    if (has_sums_) {
      set([&](int) { return alpha_; });
      if (has_row_scale_)
        set([&](int i) { return values[i] * terms.RowScale(i); });
      if (has_col_scale_)
        set([&](int i) { return values[i] * terms.ColScale(i); });
      set([&](int i) { return Scaled(values[i], has_alpha_, terms.Sum(i)); });
    } else {
      // Adding to -0 keeps the sign of a zero.
      set([&](int) { return has_c_ ? -Number{} : Number{}; });
    }
    if (has_c_)
      set([&](int i) {
        return values[i] + Scaled(beta_, has_beta_, terms.C(i));
      });
    if (has_bias_) set([&](int i) { return values[i] + terms.Bias(i); });
    if constexpr (!kIsComplex<Number>) {
      if (activation_ == Activation::kRelu) {
        set([&](int i) { return Relu(values[i]); });
      } else if (activation_ == Activation::kGelu) {
        set([&](int i) { return Gelu(values[i]); });
      } else if (activation_ == Activation::kSilu) {
        set([&](int i) { return Gate(values[i], values[i]); });
      }
    }
  }

 private:
  // A complex factor of 1 would turn an infinity into NaN.
  REMUL_HOST_DEVICE static Number Scaled(Number factor, bool given, Number x) {
    return kIsComplex<Number> && !given ? x : factor * x;
  }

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
  const MatrixBatch& d = combination.d;
  for (const int axis : {kRows, kBatch}) {
    if (d.size[axis] == 1 ||
        (d.size[kCols] > 1 && d.stride[kCols] <= d.stride[axis])) {
      continue;
    }
    for (MatrixBatch* matrices :
         {&combination.sums, &combination.c, &combination.d, &combination.bias,
          &combination.row_scale, &combination.col_scale}) {
      std::swap(matrices->size[axis], matrices->size[kCols]);
      std::swap(matrices->stride[axis], matrices->stride[kCols]);
    }
  }
  return combination;
}

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_FORMULA_H_
