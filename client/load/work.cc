#include "client/load/work.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"

namespace remul::load {
namespace {

using nlohmann::json;

constexpr size_t kMaxMixBytes = 1 << 20;
// Far above what fits in memory, and low enough that no sum of sizes wraps.
constexpr double kMaxElements = 1e12;

std::string Plain(const std::string& text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
}

std::string Quoted(const std::string& text) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(text.substr(0, 80)), "\"");
}

// A whole number from 1 up, which JSON may also write as 4.0 or 1e3.
bool ParseCount(absl::string_view text, int64_t& count) {
  double value = 0;
  const bool ok = absl::SimpleAtod(text, &value) && value >= 1 &&
                  value <= kMaxElements && value == std::floor(value);
  if (ok) count = static_cast<int64_t>(value);
  return ok;
}

// Sets one field. Returns what its value should have been, or null.
const char* SetField(const std::string& key, const std::string& value,
                     Work& work, std::optional<DType>& out_dtype) {
  const std::string text = Plain(value);
  if (key == "name") {
    work.name = value;
  } else if (key == "weight") {
    if (!absl::SimpleAtod(text, &work.weight) ||
        !(work.weight > 0 && work.weight <= 1e12))
      return "a number above 0, up to 1e12";
  } else if (key == "shape") {
    const std::vector<std::string> sizes = absl::StrSplit(text, 'x');
    if (sizes.size() != 3 || !absl::SimpleAtoi(sizes[0], &work.m) ||
        !absl::SimpleAtoi(sizes[1], &work.n) ||
        !absl::SimpleAtoi(sizes[2], &work.k) ||
        std::min({work.m, work.n, work.k}) < 1)
      return "MxNxK with sizes from 1 up, such as 1x4096x4096";
  } else if (key == "batch") {
    if (!ParseCount(text, work.batch)) return "a whole number from 1 up";
  } else if (key == "program") {
    work.program = value;
    if (value.empty()) return "the name of a stored program";
  } else if (key == "index") {
    work.index = value;
    if (value.empty()) return "the name of an index";
  } else if (key == "k") {
    if (!ParseCount(text, work.top_k) || work.top_k > 65536)
      return "a whole number from 1 to 65536";
  } else if (key == "rows" || key == "length" || key == "ids") {
    int64_t& count = key == "rows"  ? work.rows
                     : key == "ids" ? work.ids
                                    : work.length;
    if (!ParseCount(text, count) || count > 1 << 30)
      return "a whole number from 1 to 2^30";
  } else if (key == "dtype") {
    work.dtype = ParseDType(text).value_or(DType::kI64);
    if (work.dtype == DType::kI32 || work.dtype == DType::kI64)
      return "f32, f64, f16, bf16, c64, c128, i8, e4m3 or e5m2";
  } else if (key == "out_dtype") {
    out_dtype = ParseDType(text).value_or(DType::kI64);
    if (out_dtype == DType::kI64 || IsFp8(*out_dtype))
      return "f32, f64, f16, bf16, c64, c128, i8 or i32";
  } else if (key == "b") {
    work.stored = text == "stored";
    if (!work.stored && text != "sent") return "stored or sent";
  } else if (key == "memory") {
    work.shared = text == "shared";
    if (!work.shared && text != "plain") return "plain or shared";
  } else {
    return "left out, as the keys are name, weight, shape, batch, dtype, "
           "out_dtype, b, memory, program, rows, length, ids, index and k";
  }
  return nullptr;
}

// Refuses the keys that belong to another kind of work.
absl::Status CheckKeys(const std::map<std::string, std::string>& fields,
                       const Work& work) {
  const auto refuse = [&](std::initializer_list<const char*> keys,
                          const char* why) {
    for (const char* key : keys) {
      if (fields.contains(key))
        return absl::InvalidArgumentError(absl::StrCat(Quoted(key), why));
    }
    return absl::OkStatus();
  };
  if (work.program.empty())
    REMUL_RETURN_IF_ERROR(refuse({"length", "ids"}, R"( needs a "program")"));
  if (work.index.empty())
    REMUL_RETURN_IF_ERROR(refuse({"k"}, R"( needs an "index")"));
  if (work.is_product())
    return refuse({"rows"}, R"( needs a "program" or an "index")");
  const char* why = work.program.empty() ? R"( does not go with an "index")"
                                         : R"( does not go with a "program")";
  if (!work.program.empty()) REMUL_RETURN_IF_ERROR(refuse({"index"}, why));
  return refuse({"shape", "batch", "dtype", "out_dtype", "b"}, why);
}

absl::StatusOr<json> ParseJson(const std::string& text) {
  // The parser itself would let the last of two equal keys win.
  std::vector<std::set<std::string>> open;
  std::optional<std::string> twice;
  const auto watch = [&](int, json::parse_event_t event, json& value) {
    if (event == json::parse_event_t::object_start) open.emplace_back();
    if (event == json::parse_event_t::object_end) open.pop_back();
    if (event == json::parse_event_t::key &&
        !open.back().insert(Plain(value)).second)
      twice = value;
    return true;
  };
  try {
    json parsed = json::parse(text, watch, /*allow_exceptions=*/true,
                              /*ignore_comments=*/true);
    if (!twice) return parsed;
    return absl::InvalidArgumentError(
        absl::StrCat("the key ", Quoted(*twice), " is given twice"));
  } catch (const json::exception& error) {
    return absl::InvalidArgumentError(absl::StrCat(
        "it is not JSON in UTF-8: ", absl::CHexEscape(error.what())));
  }
}

absl::StatusOr<Work> ParseEntry(const json& entry) {
  if (!entry.is_object())
    return absl::InvalidArgumentError("it must be an object with a \"shape\"");
  std::map<std::string, std::string> fields;
  for (const auto& [key, value] : entry.items()) {
    if (!value.is_string() && !value.is_number()) {
      return absl::InvalidArgumentError(absl::StrCat(
          Quoted(key), " must be a string or a number, but its type is ",
          value.type_name()));
    }
    fields[Plain(key)] =
        value.is_string() ? value.get<std::string>() : value.dump();
  }
  return ParseWork(fields);
}

absl::Status Within(const std::string& place, const absl::Status& status) {
  return {status.code(), absl::StrCat(place, ": ", status.message())};
}

}  // namespace

std::string Work::shape() const { return absl::StrCat(m, "x", n, "x", k); }

absl::StatusOr<Work> ParseWork(
    const std::map<std::string, std::string>& fields) {
  Work work;
  std::optional<DType> out_dtype;
  for (const auto& [key, value] : fields) {
    if (const char* wanted = SetField(key, value, work, out_dtype)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s is %s; it must be %s", Quoted(key), Quoted(value), wanted));
    }
  }
  REMUL_RETURN_IF_ERROR(CheckKeys(fields, work));
  if (!work.is_product()) {
    if (work.name.empty()) work.name = work.program + work.index;
    return work;
  }
  if (work.m == 0) return absl::InvalidArgumentError("\"shape\" is missing");
  const auto size = [](int64_t count) { return static_cast<double>(count); };
  const double rows = size(work.batch) * size(work.m);
  if (std::max({rows * size(work.k), rows * size(work.n),
                size(work.k) * size(work.n)}) > kMaxElements) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a batch of %d at %s has an array of over 1e12 elements", work.batch,
        work.shape()));
  }
  work.out_dtype = out_dtype.value_or(DefaultOutputOf(work.dtype));
  if (work.name.empty())
    work.name = absl::StrCat(DTypeName(work.dtype), " ", work.shape());
  return work;
}

absl::StatusOr<std::vector<Work>> ParseMix(const std::string& text) {
  REMUL_ASSIGN_OR_RETURN(const json mix, ParseJson(text));
  if (!mix.is_object() || mix.size() != 1 ||
      Plain(mix.begin().key()) != "work" || !mix.front().is_array() ||
      mix.front().empty()) {
    return absl::InvalidArgumentError(
        R"(it must be {"work": [...]}, with one entry or more and no other key)");
  }
  std::vector<Work> works;
  for (const json& entry : mix.front()) {
    const absl::StatusOr<Work> work = ParseEntry(entry);
    if (!work.ok())
      return Within(absl::StrCat("work[", works.size(), "]"), work.status());
    works.push_back(*work);
  }
  return works;
}

absl::StatusOr<std::vector<Work>> ReadMix(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxMixBytes + 1, '\0');
  file.read(text.data(), std::ssize(text));
  if (!file.is_open() || file.bad()) return absl::ErrnoToStatus(errno, path);
  text.resize(file.gcount());
  if (text.size() > kMaxMixBytes)
    return absl::InvalidArgumentError(path + ": a mix may have 1 MiB at most");
  absl::StatusOr<std::vector<Work>> mix = ParseMix(text);
  return mix.ok() ? mix : Within(path, mix.status());
}

}  // namespace remul::load
