#include <algorithm>

#include "server/backend/cpu/convert.h"
#include "server/backend/cpu/kernels.h"
#include "server/backend/formula.h"

namespace remul::server {
namespace {

constexpr int64_t kRunLength = 256;

// A run of each operand.
template <typename Number>
struct Terms {
  using Run = std::array<Number, kRunLength>;

  Number Sum(int i) const { return sums[i]; }
  Number C(int i) const { return c[i]; }
  Number Bias(int i) const { return bias[i]; }
  Number RowScale(int i) const { return row_scale[i]; }
  Number ColScale(int i) const { return col_scale[i]; }

  Run sums;
  Run c;
  Run bias;
  Run row_scale;
  Run col_scale;
};

template <typename Number>
void CombineRun(const Combination& combination, Formula<Number> formula,
                int64_t batch, int64_t row, Range cols) {
  const auto run_of = [&](const MatrixBatch& matrices) {
    return ElementRun{matrices.dtype, cols.size, matrices.stride[kCols]};
  };
  const auto start_of = [&](const MatrixBatch& matrices) {
    return matrices.data +
           (batch * matrices.stride[kBatch] + row * matrices.stride[kRows] +
            cols.begin * matrices.stride[kCols]) *
               SizeOf(matrices.dtype);
  };
  const auto load = [&](const MatrixBatch& matrices, auto& to) {
    if (matrices.data != nullptr)
      LoadRun(run_of(matrices), start_of(matrices), to.data());
  };
  Terms<Number> terms;
  load(combination.sums, terms.sums);
  load(combination.c, terms.c);
  load(combination.bias, terms.bias);
  load(combination.row_scale, terms.row_scale);
  load(combination.col_scale, terms.col_scale);
  typename Terms<Number>::Run values;
  formula.Evaluate(terms, static_cast<int>(cols.size), values.data());
  StoreRun(run_of(combination.d), values.data(), start_of(combination.d));
}

template <typename Number>
void CombineIn(const Combination& combination) {
  const Formula<Number> formula(combination);
  const auto [batches, rows, cols] = combination.d.size;
  for (int64_t batch = 0; batch < batches; ++batch) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < cols; col += kRunLength) {
        CombineRun(combination, formula, batch, row,
                   {col, std::min(kRunLength, cols - col)});
      }
    }
  }
}

}  // namespace

void HostCombine(const Combination& combination) {
  const Combination turned = AlongMemory(combination);
  switch (turned.d.dtype) {
    case DType::kC64:
      return CombineIn<Complex<float>>(turned);
    case DType::kC128:
      return CombineIn<Complex<double>>(turned);
    case DType::kF64:
    case DType::kI8:
      return CombineIn<double>(turned);
    default:
      return CombineIn<float>(turned);
  }
}

}  // namespace remul::server
