#include "server/daemon/token_file.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "common/status_macros.h"
#include "server/daemon/quantity.h"
#include "server/daemon/read_file.h"
#include "toml++/toml.h"

namespace remul::server {
namespace {

absl::Status Fault(const toml::source_region& where, absl::string_view what) {
  return absl::InvalidArgumentError(
      absl::StrCat("line ", where.begin.line, ": ", what));
}

class Reader {
 public:
  absl::StatusOr<std::vector<TenantSpec>> Read(const std::string& text) {
    toml::table tables;
    try {
      // Web pages put no-break spaces in what is copied from them.
      tables = toml::parse(absl::StrReplaceAll(text, {{"\xc2\xa0", " "}}));
    } catch (const toml::parse_error& error) {
      return Fault(error.source(),
                   "this is not TOML in UTF-8; put text in straight quotes, "
                   "and give each table and key once");
    }
    // A file that is being rewritten must not revoke every token.
    if (tables.empty())
      return absl::InvalidArgumentError(
          "it has no tenant; give each a [NAME] with a token");
    std::vector<TenantSpec> specs;
    for (const auto& [name, table] : tables) {
      REMUL_RETURN_IF_ERROR(ReadTenant(name, table, specs.emplace_back()));
    }
    return specs;
  }

 private:
  absl::Status ReadTenant(const toml::key& name, const toml::node& table,
                          TenantSpec& spec) {
    if (!table.is_table())
      return Fault(name.source(), "a key belongs under a tenant's [NAME]");
    spec.name = name.str();
    if (spec.name.empty() || spec.name.size() > 64 ||
        !absl::c_all_of(spec.name, [](char c) {
          return absl::ascii_isalnum(c) || c == '_' || c == '-';
        }))
      return Fault(name.source(),
                   "a tenant's name is 1 to 64 letters, digits, _ or -");
    absl::flat_hash_set<std::string> seen;
    for (const auto& [typed, value] : *table.as_table()) {
      const std::string key = absl::AsciiStrToLower(
          absl::StrReplaceAll(std::string(typed.str()), {{"-", "_"}}));
      if (!seen.insert(key).second)
        return Fault(typed.source(), "the tenant has this key twice");
      REMUL_RETURN_IF_ERROR(ReadKey(key, value, spec));
    }
    return absl::OkStatus();
  }

  absl::Status ReadKey(const std::string& key, const toml::node& value,
                       TenantSpec& spec) {
    if (key == "token" || key == "tokens") {
      if (!value.is_array()) return ReadToken(value, spec);
      for (const toml::node& token : *value.as_array())
        REMUL_RETURN_IF_ERROR(ReadToken(token, spec));
      return absl::OkStatus();
    }
    if (key == "weight") {
      spec.weight = value.is_number() ? value.value_or(0.0) : 0;
      if (value.is_string() &&
          !absl::SimpleAtod(value.as_string()->get(), &spec.weight))
        spec.weight = 0;
      return spec.weight >= 1e-3 && spec.weight <= 1e3
                 ? absl::OkStatus()
                 : Fault(value.source(),
                         "weight is a number from 0.001 to 1000");
    }
    int64_t* quota = key == "device_memory"   ? &spec.quotas.device_bytes
                     : key == "pinned_memory" ? &spec.quotas.pinned_bytes
                     : key == "queue_memory"  ? &spec.quotas.queued_bytes
                     : key == "descriptors"   ? &spec.quotas.descriptors
                                              : nullptr;
    if (quota == nullptr)
      return Fault(value.source(),
                   "the keys are token, tokens, weight, device_memory, "
                   "pinned_memory, queue_memory and descriptors");
    *quota = value.is_string()
                 ? ParseSize(value.as_string()->get()).value_or(-1)
                 : value.value_exact<int64_t>().value_or(-1);
    if (*quota >= 0) return absl::OkStatus();
    return Fault(
        value.source(),
        absl::StrCat(
            key, " is a whole number of 0 or more",
            key == "descriptors" ? "" : ", or a size such as \"8GiB\""));
  }

  absl::Status ReadToken(const toml::node& value, TenantSpec& spec) {
    std::string token(
        absl::StripAsciiWhitespace(value.value_or(std::string())));
    if (token.size() < 16 || token.size() > 1024 ||
        !absl::c_all_of(token, [](char c) { return absl::ascii_isgraph(c); }))
      return Fault(value.source(),
                   "a token is 16 to 1024 visible ASCII characters, in quotes");
    const auto [earlier, fresh] =
        lines_.emplace(token, value.source().begin.line);
    if (!fresh)
      return Fault(value.source(), absl::StrCat("this token is on line ",
                                                earlier->second, " too"));
    spec.tokens.push_back(std::move(token));
    return absl::OkStatus();
  }

  // By token.
  absl::flat_hash_map<std::string, uint32_t> lines_;
};

}  // namespace

absl::StatusOr<std::vector<TenantSpec>> ReadTokenFile(const std::string& path) {
  REMUL_ASSIGN_OR_RETURN(const std::string text,
                         ReadTextFile("--tokens", path));
  auto specs = Reader().Read(text);
  if (specs.ok()) return specs;
  return absl::InvalidArgumentError(
      absl::StrCat("--tokens ", path, ": ", specs.status().message()));
}

}  // namespace remul::server
