#ifndef REMUL_SERVER_DAEMON_SETTINGS_H_
#define REMUL_SERVER_DAEMON_SETTINGS_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace remul::server {

// A value from the command line, the config file or the environment.
struct SettingValue {
  // Names the value and where it stands, and says what `wanted` is instead.
  absl::Status Refuse(const std::string& wanted) const;

  // `path`, or if the config file gave it and it is only found beside that
  // file, the path to there. Nothing if it is found in neither place.
  std::optional<std::string> Find(const std::string& path) const;

  std::string text;
  // The flag, the variable, or the file, line and key.
  std::string where;
  // Of the config file, if it is from there.
  std::filesystem::path folder;
};

// A flag, which is also a key of the config file and a variable.
struct Setting {
  enum class Kind : uint8_t {
    kSwitch,  // Needs no value.
    kOne,
    kPath,
    kList,  // Its values add up.
  };

  // Without the dashes.
  std::string name;
  Kind kind = Kind::kOne;
  // For --help.
  std::string type;
  std::string help;
  std::string preset;
  // Called once for each value.
  std::function<absl::Status(const SettingValue&)> apply;
  // An empty variable is then applied too. Otherwise it counts as not set.
  bool apply_empty_variable = false;
};

// Applies each setting, in order, from the first that has it of the command
// line, the config file and the environment. Gives an exit code once it has
// printed help or an error.
std::optional<int> ApplySettings(const std::vector<Setting>& settings, int argc,
                                 const char* const* argv,
                                 std::vector<std::string>& warnings);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_SETTINGS_H_
