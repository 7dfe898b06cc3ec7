#ifndef REMUL_SERVER_BACKEND_ROW_FORMULA_H_
#define REMUL_SERVER_BACKEND_ROW_FORMULA_H_

// The arithmetic of a RowPass, for host and GPU code alike.

#include "server/backend/formula.h"
#include "server/backend/row_operations.h"

namespace remul::server {

REMUL_HOST_DEVICE inline bool ReadsOperand(RowAction::Code code) {
  return code <= RowAction::Code::kMultiply;
}

REMUL_HOST_DEVICE inline bool Reduces(RowAction::Code code) {
  return code >= RowAction::Code::kLayerNorm &&
         code <= RowAction::Code::kNormalize;
}

// Sets x[i] to value_at(i). A count that is a constant keeps x in registers.
template <typename ValueAt>
REMUL_HOST_DEVICE void SetEach(float* x, int64_t count, ValueAt value_at) {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
  for (int i = 0; i < count; ++i) x[i] = value_at(i);
}

// Requires ReadsOperand(code).
REMUL_HOST_DEVICE inline void Calculate(RowAction::Code code, float* x,
                                        const float* y, int64_t count) {
  switch (code) {
    case RowAction::Code::kAdd:
      return SetEach(x, count, [&](int i) { return x[i] + y[i]; });
    case RowAction::Code::kSubtract:
      return SetEach(x, count, [&](int i) { return x[i] - y[i]; });
    case RowAction::Code::kSubtractFrom:
      return SetEach(x, count, [&](int i) { return y[i] - x[i]; });
    case RowAction::Code::kMultiply:
      return SetEach(x, count, [&](int i) { return x[i] * y[i]; });
    default:
      return SetEach(x, count, [&](int i) { return y[i]; });
  }
}

REMUL_HOST_DEVICE inline void Apply(Function function, float* x,
                                    int64_t count) {
  switch (function) {
    case Function::kNone:
      return;
    case Function::kRelu:
      return SetEach(x, count, [&](int i) { return Relu(x[i]); });
    case Function::kGelu:
      return SetEach(x, count, [&](int i) { return Gelu(x[i]); });
    case Function::kGeluErf:
      return SetEach(x, count, [&](int i) {
        return 0.5F * x[i] * (1 + erff(x[i] * 0.70710678F));
      });
    case Function::kSilu:
      return SetEach(x, count, [&](int i) { return Gate(x[i], x[i]); });
    case Function::kTanh:
      return SetEach(x, count, [&](int i) { return tanhf(x[i]); });
    case Function::kSigmoid:
      return SetEach(x, count, [&](int i) { return 1 / (1 + expf(-x[i])); });
  }
}

// A norm or a softmax, which shifts a row and then scales it.
class RowReduction {
 public:
  // `row` has Sum(term) and Max(), over all of its `width` elements.
  template <typename Row>
  REMUL_HOST_DEVICE RowReduction(const RowAction& action, int64_t width,
                                 const Row& row)
      : softmax_(action.code == RowAction::Code::kSoftmax) {
    const auto count = static_cast<float>(width);
    if (softmax_) {
      shift_ = row.Max();
      scale_ =
          1 / row.Sum([shift = shift_](float x) { return expf(x - shift); });
      return;
    }
    if (action.code == RowAction::Code::kLayerNorm)
      shift_ = row.Sum([](float x) { return x; }) / count;
    const float squares = row.Sum(
        [shift = shift_](float x) { return (x - shift) * (x - shift); });
    if (action.code == RowAction::Code::kNormalize) {
      const float norm = sqrtf(squares);
      scale_ = 1 / (norm < 1e-12F ? 1e-12F : norm);
    } else {
      scale_ = 1 / sqrtf(squares / count + action.number);
    }
  }
  RowReduction() = default;

  REMUL_HOST_DEVICE void Apply(float* x, int64_t count) const {
    if (softmax_) {
      SetEach(x, count, [&](int i) { return expf(x[i] - shift_) * scale_; });
    } else {
      SetEach(x, count, [&](int i) { return (x[i] - shift_) * scale_; });
    }
  }

 private:
  bool softmax_ = false;
  float shift_ = 0;
  float scale_ = 1;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_ROW_FORMULA_H_
