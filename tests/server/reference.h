#ifndef REMUL_TESTS_SERVER_REFERENCE_H_
#define REMUL_TESTS_SERVER_REFERENCE_H_

// The right answers, by code that shares nothing with the server's.

#include <gtest/gtest.h>

#include <complex>
#include <cstddef>
#include <random>
#include <utility>
#include <vector>

#include "common/layout.h"
#include "remul/dtype.h"

namespace remul::server {

// A tensor's exact values, packed in row-major order.
struct Values {
  Dims shape;
  std::vector<double> data;
  // The imaginary parts. Empty for a real tensor.
  std::vector<double> imag;
};

// Rounds to the nearest value of `dtype`, half to even, and writes that.
// Integers saturate, with NaN as 0. Of a complex type, these take one part.
void Encode(double value, DType dtype, std::byte* to);
double Decode(DType dtype, const std::byte* from);

// Exact in `dtype`, and uniform in (-1, 1), or for integers from -128 to 127.
Values RandomValues(DType dtype, Dims shape, std::mt19937& random);
// Whole numbers from `least` to `most`, each times `unit`.
Values RandomIntegers(Dims shape, int least, int most, std::mt19937& random,
                      double unit = 1);
Values Filled(Dims shape, double value);

// Strides count elements; none means packed.
Values ReadValues(DType dtype, const Dims& shape, const Dims& strides,
                  const std::byte* from);
void WriteValues(const Values& values, DType dtype, const Dims& strides,
                 std::byte* to);

// Axis i of the result is axis `axes[i]` of `values`.
Values Permuted(const Values& values, const Dims& axes);
// With the last two axes swapped.
Values Transposed(const Values& values);
Values Conjugated(Values values);
// The shape of a @ b.
Dims ProductShape(const Dims& a, const Dims& b);

// activation(alpha * scale_a * scale_b * a @ b + beta * c + bias), with NumPy's
// broadcasting. What is null is left out.
struct Expected {
  enum class Function : uint8_t { kNone, kRelu, kGelu, kSilu };

  const Values& a;
  const Values& b;
  DType input;
  DType output;
  std::complex<double> alpha = 1;
  std::complex<double> beta = 0;
  const Values* c = nullptr;
  const Values* bias = nullptr;
  Function activation = Function::kNone;
  const Values* scale_a = nullptr;
  const Values* scale_b = nullptr;
  bool tf32 = false;
  // Allows for a GPU's short sums of 8-bit floats and its quick tanh.
  bool gpu = false;
};

// Summed in long double and rounded once. A device gives these very values
// where its own sums are exact.
Values Evaluate(const Expected& expected);

// Compares with sums in long double: each element must be the rounding of a
// number within the bound that docs/numerics.md gives. Of a large product it
// checks a sample that meets every row and column.
::testing::AssertionResult Matches(const Values& d, const Expected& expected);

// The same shape and values, where NaN equals NaN.
::testing::AssertionResult SameValues(const Values& got, const Values& want);

// Two operands whose product is x @ y summed over the batch axes that `shape`
// lacks or has as 1. That product has the shape `shape`.
std::pair<Values, Values> SummedInto(const Dims& shape, const Values& x,
                                     const Values& y);

// The values and the indices of the `k` largest of each row, in TopK's order.
std::pair<Values, Values> Largest(const Values& source, int64_t k);

}  // namespace remul::server

#endif  // REMUL_TESTS_SERVER_REFERENCE_H_
