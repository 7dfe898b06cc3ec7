#include "server/daemon/settings.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <numeric>
#include <utility>

#include "CLI/CLI.hpp"
#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/daemon/config_file.h"

namespace remul::server {
namespace {

using Kind = Setting::Kind;
using Settings = std::vector<Setting>;
// What one source gives, by the setting's name.
using Values = std::map<std::string, std::vector<SettingValue>>;

constexpr char kVariablePrefix[] = "REMULD_";

std::string NameOf(absl::string_view key) {
  absl::ConsumePrefix(&key, "--");
  return absl::AsciiStrToLower(absl::StrReplaceAll(key, {{"_", "-"}}));
}

std::string VariableOf(const std::string& name) {
  return kVariablePrefix +
         absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}}));
}

const Setting* Named(const Settings& settings, const std::string& name) {
  const auto found = absl::c_find_if(
      settings, [&](const Setting& each) { return each.name == name; });
  return found == settings.end() ? nullptr : &*found;
}

size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(
          row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

// The setting that `typed` may be meant for, or null.
const Setting* Resembling(const Settings& settings, const std::string& typed) {
  if (typed == "port" || typed == "host" || typed == "address")
    return Named(settings, "listen");
  const std::vector<std::string> words = absl::StrSplit(typed, '-');
  const Setting* best = nullptr;
  size_t least = SIZE_MAX;
  for (const Setting& setting : settings) {
    const size_t distance = EditDistance(typed, setting.name);
    bool alike = distance <= 2;
    for (const absl::string_view own : absl::StrSplit(setting.name, '-')) {
      for (const std::string& word : words)
        alike |= word == own || word + "s" == own;
    }
    if (!alike || distance >= least) continue;
    best = &setting;
    least = distance;
  }
  return best;
}

// Kubernetes sets these in every pod for a Service named remuld or remuld-*,
// and Docker for a linked container.
bool DescribesAService(const std::string& name, const std::string& value) {
  return absl::StrContains(name, "_SERVICE_HOST") ||
         absl::StrContains(name, "_SERVICE_PORT") ||
         absl::StrContains(name, "_PORT_") ||
         absl::StrContains(name, "_ENV_") ||
         (name.ends_with("_PORT") && absl::StrContains(value, "p://"));
}

absl::StatusOr<Values> FromEnvironment(const Settings& settings,
                                       std::vector<std::string>& warnings) {
  Values values;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const auto [variable, text] = std::pair<std::string, std::string>(
        absl::StrSplit(*entry, absl::MaxSplits('=', 1)));
    if (!absl::StartsWithIgnoreCase(variable, kVariablePrefix)) continue;
    const std::string name =
        NameOf(variable.substr(sizeof(kVariablePrefix) - 1));
    const Setting* setting = Named(settings, name);
    if (setting != nullptr && variable == VariableOf(name)) {
      if (text.empty() && !setting->apply_empty_variable) {
        warnings.push_back(variable + " is empty, and counts as not set");
      } else {
        values[name].push_back({text, variable});
      }
      continue;
    }
    if (DescribesAService(variable, text)) continue;
    // Scripts have variables of their own, such as REMULD_PID.
    const Setting* meant = Resembling(settings, name);
    if (meant == nullptr) {
      if (variable.starts_with(kVariablePrefix))
        warnings.push_back(variable + " is not a variable that remuld reads");
      continue;
    }
    if (variable.starts_with(kVariablePrefix) || setting != nullptr)
      return absl::InvalidArgumentError(absl::StrCat(
          Quoted(variable), " is not a variable that remuld reads; unset it, ",
          "or did you mean ", VariableOf(meant->name), "?"));
  }
  return values;
}

absl::StatusOr<Values> FromFile(const Settings& settings,
                                const std::string& path) {
  REMUL_ASSIGN_OR_RETURN(const auto entries, ReadConfigFile(path));
  Values values;
  for (const ConfigEntry& entry : entries) {
    const auto fault = [&](const std::string& what) {
      return absl::InvalidArgumentError(entry.where + " " + what);
    };
    const std::string name = NameOf(entry.key);
    const Setting* setting = Named(settings, name);
    if (setting == nullptr) {
      const Setting* meant = Resembling(settings, name.substr(0, 100));
      return fault("is not a key; " +
                   (meant != nullptr
                        ? "did you mean " + meant->name + " = VALUE?"
                        : "write KEY = VALUE, with a flag of remuld --help"));
    }
    if (name == "config") return fault("cannot be set in the file itself");
    if (entry.boolean && setting->kind != Kind::kSwitch)
      return fault("is not a switch; it needs a " + setting->type);
    if (entry.ends_at_hash &&
        (setting->kind == Kind::kPath || name == "preload"))
      return fault("ends at a #; put it in quotes");
    if (entry.values.size() != 1 && setting->kind != Kind::kList)
      return fault("takes one value; put one with blanks or commas in quotes");
    std::vector<SettingValue>& own = values[name];
    for (const std::string& text : entry.values) {
      own.push_back(
          {text, entry.where, std::filesystem::absolute(path).parent_path()});
      if (absl::StrContains(text, '\0'))
        return own.back().Refuse("text without a NUL");
    }
  }
  return values;
}

absl::StatusOr<Values> FromCommandLine(const Settings& settings,
                                       const CLI::App& app) {
  Values values;
  for (const Setting& setting : settings) {
    const std::string flag = "--" + setting.name;
    for (const std::string& text : app.get_option(flag)->results()) {
      if (text.starts_with("--"))
        return absl::InvalidArgumentError(
            absl::StrCat(flag, " needs a value before ", Quoted(text)));
      values[setting.name].push_back({text, flag});
    }
  }
  return values;
}

absl::Status Apply(const Setting& setting,
                   const std::vector<SettingValue>& values) {
  for (const SettingValue& value : values) {
    if (setting.kind != Kind::kList && value.text != values[0].text)
      return value.Refuse(absl::StrCat("it once, since ", values[0].where,
                                       " is ", Quoted(values[0].text)));
    REMUL_RETURN_IF_ERROR(setting.apply(value));
  }
  return absl::OkStatus();
}

absl::Status ApplyAll(const Settings& settings, const CLI::App& app,
                      const std::string& config,
                      std::vector<std::string>& warnings) {
  REMUL_ASSIGN_OR_RETURN(const Values flags, FromCommandLine(settings, app));
  REMUL_ASSIGN_OR_RETURN(const Values variables,
                         FromEnvironment(settings, warnings));
  Values file;
  for (const Setting& setting : settings) {
    for (const Values* source : {&flags, &std::as_const(file), &variables}) {
      if (!source->contains(setting.name)) continue;
      REMUL_RETURN_IF_ERROR(Apply(setting, source->at(setting.name)));
      break;
    }
    if (setting.name == "config" && !config.empty()) {
      REMUL_ASSIGN_OR_RETURN(file, FromFile(settings, config));
    }
  }
  return absl::OkStatus();
}

// CLI11 only cuts the command line into values, and writes the help.
void AddOption(const Setting& setting, CLI::App& app) {
  const std::string flag = "--" + setting.name;
  CLI::Option* option = nullptr;
  if (setting.kind == Kind::kSwitch) {
    option = app.add_flag(flag);
  } else {
    option = app.add_option(flag)
                 ->type_name(setting.type)
                 ->default_str(setting.preset);
    if (setting.kind == Kind::kList)
      option->expected(1, -1)->allow_extra_args();
  }
  option->description(setting.help)->take_all();
}

// In reverse, as CLI11 takes them. It would give `--flag=` the next word.
std::vector<std::string> Words(const Settings& settings, int argc,
                               const char* const* argv) {
  std::vector<std::string> words;
  for (int i = argc - 1; i > 0; --i) {
    std::string word = argv[i];
    if (word.starts_with("--") && word.find('=') == word.size() - 1) {
      word.pop_back();
      const Setting* setting = Named(settings, word.substr(2));
      if (setting != nullptr && setting->kind == Kind::kSwitch)
        throw CLI::ValidationError(word, "give true or false after the =");
      words.emplace_back();
    }
    words.push_back(std::move(word));
  }
  return words;
}

}  // namespace

absl::Status SettingValue::Refuse(const std::string& wanted) const {
  return absl::InvalidArgumentError(
      absl::StrCat(where, " is ", Quoted(text), "; give ", wanted));
}

std::optional<std::string> SettingValue::Find(const std::string& path) const {
  for (const std::string& place : {path, (folder / path).string()}) {
    if (access(place.c_str(), F_OK) == 0) return place;
    // Whoever opens it reports a lack of permission, unless that is for the
    // working folder.
    if (errno == EACCES && (place.starts_with('/') || access(".", X_OK) == 0))
      return place;
  }
  return std::nullopt;
}

std::optional<int> ApplySettings(const std::vector<Setting>& settings, int argc,
                                 const char* const* argv,
                                 std::vector<std::string>& warnings) {
  std::string config;
  Settings all = {{.name = "config",
                   .kind = Kind::kPath,
                   .type = "FILE",
                   .help = "A TOML file whose keys are these flags",
                   .apply =
                       [&config](const SettingValue& value) {
                         config = value.text;
                         return config.empty() ? value.Refuse("a file")
                                               : absl::OkStatus();
                       },
                   .apply_empty_variable = true}};
  all.insert(all.end(), settings.begin(), settings.end());

  CLI::App app(
      "Multiplies matrices for other processes, on this machine's GPUs or its "
      "CPU.",
      "remuld");
  app.footer(
      "Each flag is also a variable, such as REMULD_DEVICE_MEMORY. The command "
      "line wins over\nthe file, and the file over the environment.");
  app.set_version_flag("--version", REMUL_VERSION);
  for (const Setting& setting : all) AddOption(setting, app);
  try {
    app.parse(Words(all, argc, argv));
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }
  const absl::Status status = ApplyAll(all, app, config, warnings);
  if (status.ok()) return std::nullopt;
  return app.exit(CLI::ValidationError(std::string(status.message())));
}

}  // namespace remul::server
