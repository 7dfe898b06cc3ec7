#include "server/daemon/config_file.h"

#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/daemon/read_file.h"
#include "toml++/toml.h"

namespace remul::server {
namespace {

using Text = absl::string_view;

Text FirstLine(Text text) { return text.substr(0, text.find('\n')); }

Text Take(Text& text, size_t count) {
  const Text taken = text.substr(0, count);
  text.remove_prefix(taken.size());
  return taken;
}

// Web pages put these in what is copied from them.
constexpr char kNoBreakSpace[] = "\xc2\xa0";

void SkipBlanks(Text& text) {
  while (absl::ConsumePrefix(&text, " ") || absl::ConsumePrefix(&text, "\t") ||
         absl::ConsumePrefix(&text, kNoBreakSpace)) {
  }
}

// The strings of `value`, if it is a string or an array of them in TOML.
std::optional<std::vector<std::string>> TomlStrings(Text value) {
  toml::table table;
  try {
    table = toml::parse(absl::StrCat("value =", value));
  } catch (const toml::parse_error&) {
    return std::nullopt;
  }
  const toml::node& node = *table.get("value");
  if (node.is_string()) return std::vector{node.as_string()->get()};
  if (!node.is_array()) return std::nullopt;
  std::vector<std::string> strings;
  for (const toml::node& item : *node.as_array()) {
    if (!item.is_string()) return std::nullopt;
    strings.push_back(item.as_string()->get());
  }
  return strings;
}

// Takes a value of strings off `rest`, with as many lines as TOML needs for it.
bool TakeTomlValue(Text& rest, ConfigEntry& entry) {
  const Text start = FirstLine(rest);
  const Text opener = start.substr(0, 3);
  const Text closer = absl::StartsWith(start, "[")            ? "]"
                      : opener == R"(""")" || opener == "'''" ? opener
                                                              : "";
  for (size_t end = 0; (end = rest.find(closer, end)) != Text::npos;) {
    end = rest.find('\n', end);
    if (auto strings = TomlStrings(rest.substr(0, end))) {
      entry.values = *std::move(strings);
      Take(rest, end);
      return true;
    }
    if (closer.empty()) break;
  }
  return false;
}

bool IsNumber(const std::string& word) {
  return word.find_first_not_of("0123456789._") == std::string::npos;
}

// Takes any other value off `rest`, as words between blanks or commas. Numbers
// are among these, since 0o660 and 432 are one number but not one mode.
absl::Status TakeWords(Text& rest, ConfigEntry& entry) {
  const auto fault = [&](const char* what) {
    return absl::InvalidArgumentError(absl::StrCat(entry.where, " ", what));
  };
  if (absl::StartsWith(rest, "{")) return fault("cannot be a table");
  // An IPv6 address has brackets too.
  bool in_array = !absl::StrContains(FirstLine(rest), "]:") &&
                  absl::ConsumePrefix(&rest, "[");
  while (!rest.empty() && (in_array || rest[0] != '\n')) {
    const char first = rest[0];
    if (first == '#' || first == ';') {
      Take(rest, rest.find('\n'));
    } else if (absl::ascii_isspace(first) || first == ',') {
      Take(rest, 1);
    } else if (absl::StartsWith(rest, kNoBreakSpace)) {
      SkipBlanks(rest);
    } else if (first == ']' && in_array) {
      Take(rest, 1);
      in_array = false;
    } else if (first == '"' || first == '\'' || first == '`') {
      const size_t end = FirstLine(rest).find(first, 1);
      if (end == Text::npos) return fault("has a quote that is never closed");
      entry.values.emplace_back(Take(rest, end + 1).substr(1, end - 1));
    } else {
      const Text word =
          Take(rest, rest.find_first_of(in_array ? " \t\n,#]" : " \t\n,#"));
      if (absl::StartsWith(word, "“") || absl::StartsWith(word, "‘"))
        return fault("has curly quotes; use straight ones");
      if (!entry.values.empty() && IsNumber(entry.values.back()) &&
          absl::c_all_of(word, absl::ascii_isalpha)) {
        absl::StrAppend(&entry.values.back(), " ", word);  // Its unit.
      } else {
        entry.values.emplace_back(word);
      }
      entry.boolean = word == "true" || word == "false";
      entry.ends_at_hash |= absl::StartsWith(rest, "#");
    }
  }
  if (in_array) return fault("has a [ that is never closed");
  if (entry.values.empty()) entry.values.emplace_back();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<ConfigEntry>> ReadConfigFile(
    const std::string& path) {
  REMUL_ASSIGN_OR_RETURN(const std::string text,
                         ReadTextFile("--config", path));
  std::vector<ConfigEntry> entries;
  int64_t line = 1;
  Text rest = text;
  for (Text counted = rest; !rest.empty(); Take(rest, 1)) {
    line += absl::c_count(Take(counted, counted.size() - rest.size()), '\n');
    const std::string place = absl::StrCat(path, ", line ", line, ": ");
    std::string key =
        absl::StrReplaceAll(Take(rest, rest.find_first_of("=#;\n")),
                            {{kNoBreakSpace, " "}, {"\"", ""}, {"'", ""}});
    absl::StripAsciiWhitespace(&key);
    const bool has_value = absl::ConsumePrefix(&rest, "=");
    SkipBlanks(rest);
    if (!has_value) {
      Take(rest, rest.find('\n'));
      if (key.empty() || absl::EqualsIgnoreCase(key, "[default]")) continue;
    }
    if (absl::StartsWith(key, "["))
      return absl::InvalidArgumentError(
          absl::StrCat(place, Quoted(key),
                       " begins a table, but all keys belong at the top"));
    ConfigEntry& entry = entries.emplace_back();
    entry.key = key;
    entry.where = place + Quoted(entry.key);
    if (!has_value) {
      entry.values = {"true"};
      entry.boolean = true;
    } else if (!TakeTomlValue(rest, entry)) {
      REMUL_RETURN_IF_ERROR(TakeWords(rest, entry));
    }
  }
  return entries;
}

}  // namespace remul::server
