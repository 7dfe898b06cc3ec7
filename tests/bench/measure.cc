#include "tests/bench/measure.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace remul::bench {

void Fail(std::string_view message) {
  std::cerr << message << '\n' << std::flush;
  std::_Exit(1);
}

int64_t ParseCount(const char* argument) {
  int64_t count = 0;
  if (!absl::SimpleAtoi(argument, &count) || count <= 0) {
    Fail(absl::StrCat("'", argument, "' is not a positive integer"));
  }
  return count;
}

void PrintFigures(const std::map<std::string, double>& figures) {
  std::cout << nlohmann::json(figures) << '\n' << std::flush;
}

double Median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace remul::bench
