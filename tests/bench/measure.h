// What the benchmark programs share. Each prints its figures as one JSON
// object, or ends with a message at the first error or wrong result.
#ifndef REMUL_TESTS_BENCH_MEASURE_H_
#define REMUL_TESTS_BENCH_MEASURE_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace remul::bench {

[[noreturn]] void Fail(std::string_view message);

inline void Must(const absl::Status& status) {
  if (!status.ok()) Fail(status.ToString());
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// Parses a command-line argument that must be a positive integer.
int64_t ParseCount(const char* argument);

void PrintFigures(const std::map<std::string, double>& figures);

double Median(std::vector<double> values);

template <typename Work>
double Seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

// The median time of `runs` calls that follow `warm_ups` untimed ones.
template <typename Work>
double MedianSeconds(int warm_ups, int runs, const Work& work) {
  for (int i = 0; i < warm_ups; ++i) work();
  std::vector<double> times(runs);
  for (double& time : times) time = Seconds(work);
  return Median(std::move(times));
}

}  // namespace remul::bench

#endif  // REMUL_TESTS_BENCH_MEASURE_H_
