#include "common/cgroup.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace remul {
namespace {

using Words = std::vector<std::string>;

Words LinesOf(const std::string& path) {
  Words lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

// Word `index` of the first line that starts with `key`, if it is a number
// above 0. "max" and -1 stand for no limit.
std::optional<int64_t> NumberIn(const std::string& path, size_t index = 0,
                                const char* key = "") {
  for (const std::string& line : LinesOf(path)) {
    if (!line.starts_with(key)) continue;
    const Words words = absl::StrSplit(line, ' ');
    int64_t number = 0;
    if (index < words.size() && absl::SimpleAtoi(words[index], &number) &&
        number > 0)
      return number;
  }
  return std::nullopt;
}

void LowerToFolder(const std::string& folder, CgroupLimits& limits) {
  for (const std::optional<int64_t> bytes :
       {NumberIn(folder + "/memory.max"), NumberIn(folder + "/memory.high"),
        NumberIn(folder + "/memory.limit_in_bytes"),
        // It covers ancestors that are not mounted.
        NumberIn(folder + "/memory.stat", 1, "hierarchical_memory_limit ")}) {
    if (bytes) limits.memory_bytes = std::min(limits.memory_bytes, *bytes);
  }
  for (const auto& [quota, period] :
       {std::pair(NumberIn(folder + "/cpu.max"),
                  NumberIn(folder + "/cpu.max", 1)),
        std::pair(NumberIn(folder + "/cpu.cfs_quota_us"),
                  NumberIn(folder + "/cpu.cfs_period_us"))}) {
    if (quota && period)
      limits.cores = std::min(limits.cores, (*quota - 1) / *period + 1);
  }
}

bool Lists(const std::string& list, const std::string& word) {
  return absl::c_linear_search(Words(absl::StrSplit(list, ',')), word);
}

// The paths of mountinfo have octal escapes. This leaves no slash at the end.
std::string PathOf(const std::string& field) {
  std::string path;
  absl::CUnescape(field, &path);
  return path == "/" ? "" : path;
}

// The folders of a cgroup and its ancestors that a line of mountinfo shows.
// `controllers` is empty for v2.
Words FoldersOf(const std::string& controllers, const std::string& cgroup,
                const std::string& mount) {
  // ID PARENT DEVICE ROOT POINT OPTIONS [TAG...] - TYPE SOURCE OPTIONS
  const Words fields = absl::StrSplit(mount, ' ');
  if (fields.size() < 10) return {};
  const std::string& type = fields[fields.size() - 3];
  const auto shares = [&](const char* controller) {
    return Lists(controllers, controller) && Lists(fields.back(), controller);
  };
  if (controllers.empty()
          ? type != "cgroup2"
          : type != "cgroup" || !(shares("memory") || shares("cpu")))
    return {};
  const std::string top = PathOf(fields[3]);
  if (!(cgroup + "/").starts_with(top + "/")) return {};
  Words folders = {PathOf(fields[4])};
  const Words names =
      absl::StrSplit(cgroup.substr(top.size()), '/', absl::SkipEmpty());
  for (const std::string& name : names) {
    if (name == "..") return {};  // It lies outside this namespace.
    folders.push_back(folders.back() + "/" + name);
  }
  return folders;
}

}  // namespace

CgroupLimits ReadCgroupLimits(const std::string& root) {
  CgroupLimits limits;
  Words mounts = LinesOf(root + "/proc/self/mountinfo");
  std::erase_if(mounts, [](const std::string& mount) {
    return mount.find(" - cgroup") == std::string::npos;
  });
  for (const std::string& line : LinesOf(root + "/proc/self/cgroup")) {
    // ID:CONTROLLERS:PATH
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    for (const std::string& mount : mounts) {
      for (const std::string& folder : FoldersOf(fields[1], fields[2], mount))
        LowerToFolder(root + folder, limits);
    }
  }
  return limits;
}

}  // namespace remul
