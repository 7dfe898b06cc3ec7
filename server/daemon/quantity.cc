#include "server/daemon/quantity.h"

#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"

namespace remul::server {
namespace {

// In lower case, without the blanks around it, a plus sign or underscores.
std::string Normalized(absl::string_view text) {
  return absl::AsciiStrToLower(absl::StrReplaceAll(
      absl::StripPrefix(absl::StripAsciiWhitespace(text), "+"), {{"_", ""}}));
}

std::optional<int64_t> BytesOfUnit(absl::string_view unit) {
  absl::ConsumeSuffix(&unit, "b");
  if (unit.empty()) return 1;
  const int64_t base = absl::ConsumeSuffix(&unit, "i") ? 1024 : 1000;
  int64_t bytes = 1;
  for (const char* prefix : {"k", "m", "g", "t", "p", "e"}) {
    bytes *= base;
    if (unit == prefix) return bytes;
  }
  return std::nullopt;
}

}  // namespace

std::optional<int64_t> ParseInteger(const std::string& text) {
  const std::string normalized = Normalized(text);
  absl::string_view digits = normalized;
  const int base = absl::ConsumePrefix(&digits, "0x")   ? 16
                   : absl::ConsumePrefix(&digits, "0o") ? 8
                   : absl::ConsumePrefix(&digits, "0b") ? 2
                                                        : 10;
  int64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value, base);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

std::optional<int64_t> ParseSize(const std::string& text) {
  if (const auto bytes = ParseInteger(text)) return bytes;
  const std::string normalized = Normalized(text);
  const size_t cut = normalized.find_last_of("0123456789.") + 1;
  const std::string number = normalized.substr(0, cut);
  const std::optional<int64_t> unit =
      BytesOfUnit(absl::StripAsciiWhitespace(normalized.substr(cut)));
  if (!unit) return std::nullopt;
  if (const auto count = ParseInteger(number)) {
    int64_t bytes = 0;
    if (__builtin_mul_overflow(*count, *unit, &bytes)) return std::nullopt;
    return bytes;
  }
  // Whoever writes 1.500 bytes means something else.
  if (*unit == 1 && number.find('e') == std::string::npos) return std::nullopt;
  double count = 0;
  if (!absl::SimpleAtod(number, &count)) return std::nullopt;
  const double bytes = count * static_cast<double>(*unit);
  if (!(bytes >= 0 && bytes < 0x1p63)) return std::nullopt;
  return std::llround(bytes);
}

std::optional<std::chrono::milliseconds> ParseTime(const std::string& text) {
  if (const auto count = ParseInteger(text))
    return std::chrono::milliseconds(*count);
  const std::string joined = absl::StrReplaceAll(
      absl::StripAsciiWhitespace(text),
      {{" m", "m"}, {" s", "s"}, {" h", "h"}, {" min", "m"}, {"min", "m"}});
  absl::Duration time;
  if (!absl::ParseDuration(joined, &time)) return std::nullopt;
  const int64_t count = absl::ToInt64Milliseconds(time);
  if (absl::Milliseconds(count) != time) return std::nullopt;
  return std::chrono::milliseconds(count);
}

}  // namespace remul::server
