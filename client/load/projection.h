#ifndef REMUL_CLIENT_LOAD_PROJECTION_H_
#define REMUL_CLIENT_LOAD_PROJECTION_H_

// Random operands, and a check of their product in quadratic time. All views
// here are packed.

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "remul/view.h"

namespace remul::load {

// Uniform from -1 to 1.
void FillRandom(const MutableView& array, uint64_t seed);

// Compares D x with A (B x), row by row, for a random x of 1s and -1s.
class Projection {
 public:
  // `b` is k x n, and need not outlive this.
  Projection(const View& b, uint64_t seed);

  // DATA_LOSS, naming a row, unless `d` is `a` @ B within rounding error. The
  // tolerance assumes values like FillRandom's.
  absl::Status Check(const View& a, const View& d) const;

 private:
  std::vector<double> x_;
  std::vector<long double> bx_;
  double b_norm_;
};

}  // namespace remul::load

#endif  // REMUL_CLIENT_LOAD_PROJECTION_H_
