#ifndef REMUL_CLIENT_LOAD_STATS_H_
#define REMUL_CLIENT_LOAD_STATS_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "client/load/work.h"
#include "remul/matmul.h"

namespace remul::load {

// Counts values, zero or more, in fixed memory.
class Histogram {
 public:
  void Add(int64_t value);
  void Merge(const Histogram& other);

  int64_t count() const { return count_; }
  // These three are 0 while it is empty.
  double mean() const;
  int64_t max() const { return max_; }
  // The least value that `fraction` of them do not exceed, within 0.4%.
  int64_t Percentile(double fraction) const;

 private:
  // Each power of two is cut into 2^kBits buckets.
  static constexpr int kBits = 7;

  std::vector<int64_t> buckets_ = std::vector<int64_t>(64 << kBits);
  int64_t count_ = 0;
  int64_t max_ = 0;
  double sum_ = 0;
};

// What became of some calls. The sums are over those that succeeded.
struct Stats {
  void AddCall(const Work& work, int64_t nanoseconds, const CallReport& report);
  void AddError(const absl::Status& status);
  void AddCheck(const absl::Status& verdict);
  void Merge(const Stats& other);

  Histogram latency_ns;
  double flops = 0;
  double bytes = 0;
  double merged = 0;
  double queue_ns = 0;
  double run_ns = 0;
  double copy_ns = 0;
  double compute_ns = 0;
  int64_t errors = 0;
  // By one of the server's limits. These are not among the errors.
  int64_t refused = 0;
  int64_t missed = 0;
  int64_t checked = 0;
  int64_t wrong = 0;
  absl::Status first_error;
  absl::Status first_refusal;
  absl::Status first_wrong;
};

}  // namespace remul::load

#endif  // REMUL_CLIENT_LOAD_STATS_H_
