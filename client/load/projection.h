#ifndef REMUL_CLIENT_LOAD_PROJECTION_H_
#define REMUL_CLIENT_LOAD_PROJECTION_H_

// Random operands, and a check of their product in quadratic time. All views
// here are packed.

#include <complex>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "remul/view.h"

namespace remul::load {

// Uniform from -1 to 1, in each part of a complex number. Integers are from
// -127 to 127.
void FillRandom(const MutableView& array, uint64_t seed);

// A power of two that keeps sums of `k` products of such values within the
// range of `result`. It is 1 unless i8 gives another type than i32.
double AlphaFor(DType operands, DType result, int64_t k);

// True if two results of one program differ by no more than another order of
// its sums can explain: 5% of the largest element, as a whole model may round
// to 8 bits at each step.
bool AreClose(const View& a, const View& b);

// Compares D x with A (B x), row by row, for a random x of 1s and -1s.
class Projection {
 public:
  // `b` is k x n, and need not outlive this.
  Projection(const View& b, uint64_t seed);

  // DATA_LOSS, naming a row, unless `d` is AlphaFor() * `a` @ B within rounding
  // error. The tolerance assumes values like FillRandom's.
  absl::Status Check(const View& a, const View& d) const;

 private:
  std::vector<long double> x_;
  std::vector<std::complex<long double>> bx_;
  double b_norm_;
};

}  // namespace remul::load

#endif  // REMUL_CLIENT_LOAD_PROJECTION_H_
