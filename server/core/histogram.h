#ifndef REMUL_SERVER_CORE_HISTOGRAM_H_
#define REMUL_SERVER_CORE_HISTOGRAM_H_

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace remul::server {

// Counts values by the least power of two that is not below them.
struct Histogram {
  // Bucket i ends at 2^i. The last has no end.
  static constexpr int kBuckets = 28;

  void Add(uint64_t value) {
    ++counts[std::min<uint64_t>(std::bit_width(value - (value > 0 ? 1 : 0)),
                                kBuckets - 1)];
    sum += value;
  }

  std::array<uint64_t, kBuckets> counts = {};
  uint64_t sum = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_HISTOGRAM_H_
