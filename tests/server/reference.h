#ifndef REMUL_TESTS_SERVER_REFERENCE_H_
#define REMUL_TESTS_SERVER_REFERENCE_H_

// The right answers, by code that shares nothing with the server's.

#include <gtest/gtest.h>

#include <cstddef>
#include <random>
#include <vector>

#include "common/layout.h"
#include "remul/dtype.h"

namespace remul::server {

// A tensor's exact values, packed in row-major order.
struct Values {
  Dims shape;
  std::vector<double> data;
};

// Rounds to the nearest value of `dtype`, and writes that.
void Encode(double value, DType dtype, std::byte* to);
double Decode(DType dtype, const std::byte* from);

// Uniform in (-1, 1), and exact in `dtype`.
Values RandomValues(DType dtype, Dims shape, std::mt19937& random);
Values Filled(Dims shape, double value);

// Strides count elements; none means packed.
Values ReadValues(DType dtype, const Dims& shape, const Dims& strides,
                  const std::byte* from);
void WriteValues(const Values& values, DType dtype, const Dims& strides,
                 std::byte* to);

// alpha * a @ b + beta * c, with NumPy's broadcasting.
struct Expected {
  const Values& a;
  const Values& b;
  DType input;
  DType output;
  double alpha = 1;
  double beta = 0;
  const Values* c = nullptr;
};

// Compares with sums in long double, to within the error that k additions in
// the accumulator's type and one rounding to the output's can make. Of a large
// product it checks a sample that meets every row and column.
::testing::AssertionResult Matches(const Values& d, const Expected& expected);

}  // namespace remul::server

#endif  // REMUL_TESTS_SERVER_REFERENCE_H_
