#include "client/load/stats.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace remul::load {

void Histogram::Add(int64_t value) {
  const int width = 64 - std::countl_zero(static_cast<uint64_t>(value));
  const int64_t shift = std::max(width - kBits - 1, 0);
  ++buckets_[(shift << kBits) + (value >> shift)];
  ++count_;
  max_ = std::max(max_, value);
  sum_ += static_cast<double>(value);
}

void Histogram::Merge(const Histogram& other) {
  for (size_t i = 0; i < buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
  count_ += other.count_;
  max_ = std::max(max_, other.max_);
  sum_ += other.sum_;
}

double Histogram::mean() const {
  return count_ == 0 ? 0 : sum_ / static_cast<double>(count_);
}

int64_t Histogram::Percentile(double fraction) const {
  auto left =
      static_cast<int64_t>(std::ceil(fraction * static_cast<double>(count_)));
  int64_t bucket = 0;
  while (left > buckets_[bucket]) left -= buckets_[bucket++];
  const int64_t shift = std::max<int64_t>((bucket >> kBits) - 1, 0);
  const int64_t lowest = (bucket - (shift << kBits)) << shift;
  return std::min(lowest + (int64_t{1} << shift) / 2, max_);
}

void Stats::AddCall(const Work& work, int64_t nanoseconds,
                    const CallReport& report) {
  latency_ns.Add(nanoseconds);
  flops += work.flops();
  bytes += static_cast<double>(work.moved_bytes());
  merged += report.merged;
  queue_ns += static_cast<double>(report.queue_ns);
  run_ns += static_cast<double>(report.run_ns);
  copy_ns += static_cast<double>(report.copy_ns);
  compute_ns += static_cast<double>(report.compute_ns);
}

void Stats::AddError(const absl::Status& status) {
  const bool refusal = absl::IsResourceExhausted(status);
  ++(refusal ? refused : errors);
  (refusal ? first_refusal : first_error).Update(status);
}

void Stats::AddCheck(const absl::Status& verdict) {
  ++checked;
  if (!verdict.ok()) ++wrong;
  first_wrong.Update(verdict);
}

void Stats::Merge(const Stats& other) {
  latency_ns.Merge(other.latency_ns);
  flops += other.flops;
  bytes += other.bytes;
  merged += other.merged;
  queue_ns += other.queue_ns;
  run_ns += other.run_ns;
  copy_ns += other.copy_ns;
  compute_ns += other.compute_ns;
  errors += other.errors;
  refused += other.refused;
  missed += other.missed;
  checked += other.checked;
  wrong += other.wrong;
  first_error.Update(other.first_error);
  first_refusal.Update(other.first_refusal);
  first_wrong.Update(other.first_wrong);
}

}  // namespace remul::load
