#include "server/daemon/checkpoint.h"

#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "nlohmann/json.hpp"
#include "server/core/field.h"
#include "server/daemon/read_file.h"

namespace remul::server {
namespace {

namespace fs = std::filesystem;

// By the name of a file, the tensors that it must have.
using Contents = std::map<std::string, std::set<std::string>>;

absl::StatusOr<std::vector<Shard>> OpenShards(const fs::path& folder,
                                              Contents contents) {
  std::vector<Shard> shards;
  for (auto& [name, missing] : contents) {
    absl::StatusOr<Safetensors> file = Safetensors::Open(folder / name);
    if (!file.ok())
      return absl::Status(file.status().code(),
                          absl::StrCat(name, ": ", file.status().message()));
    for (const Safetensors::Entry& entry : file->entries)
      missing.erase(entry.name);
    if (!missing.empty())
      return absl::DataLossError(absl::StrCat(name, " lacks ",
                                              Quoted(*missing.begin()),
                                              ", which the index lists"));
    shards.push_back({folder / name, *std::move(file)});
  }
  return shards;
}

absl::StatusOr<std::vector<Shard>> OpenIndex(const fs::path& path) {
  REMUL_ASSIGN_OR_RETURN(const std::string text,
                         ReadTextFile("the index", path, 256 * kMiB));
  const auto index =
      nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!index.contains("weight_map") || !index["weight_map"].is_object() ||
      index["weight_map"].empty())
    return absl::InvalidArgumentError(
        path.filename().string() +
        " is not JSON with a weight_map from tensors to their files");
  Contents contents;
  for (const auto& [tensor, file] : index["weight_map"].items()) {
    const fs::path name = file.is_string() ? file.get<std::string>() : "";
    if (name.empty() || name.is_absolute() ||
        *name.lexically_normal().begin() == "..")
      return absl::InvalidArgumentError(
          absl::StrCat("the index does not put ", Quoted(tensor),
                       " in a file of its folder"));
    contents[name.lexically_normal()].insert(tensor);
  }
  return OpenShards(path.parent_path(), std::move(contents));
}

// Without an index, only names such as model-00001-of-00003 tell of a gap.
absl::Status CheckNoneIsMissing(const Contents& files) {
  for (const auto& [name, tensors] : files) {
    constexpr size_t kDigits = 5;
    const size_t of = name.rfind("-of-");
    int count = 0;
    if (of == std::string::npos || of < kDigits ||
        !absl::SimpleAtoi(name.substr(of + 4, kDigits), &count))
      continue;
    // Numbers start at 0 or at 1.
    for (int number = 1; number <= count; ++number) {
      const auto numbered = [&](int n) {
        return std::string(name).replace(of - kDigits, kDigits,
                                         absl::StrFormat("%05d", n));
      };
      if (!files.contains(numbered(number)) &&
          !(number == count && files.contains(numbered(0))))
        return absl::NotFoundError("the folder lacks " + numbered(number));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Shard>> OpenFolder(const fs::path& folder) {
  Contents files;
  std::set<std::string> indexes;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with('.')) continue;
    if (absl::EndsWithIgnoreCase(name, ".safetensors")) files[name];
    if (absl::EndsWithIgnoreCase(name, ".safetensors.index.json"))
      indexes.insert(name);
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot read it");
  if (files.contains("model.safetensors"))
    return OpenShards(folder, {{"model.safetensors", {}}});
  if (indexes.contains("model.safetensors.index.json"))
    return OpenIndex(folder / "model.safetensors.index.json");
  if (indexes.size() == 1) return OpenIndex(folder / *indexes.begin());
  if (!indexes.empty())
    return absl::InvalidArgumentError("name one of the folder's indexes: " +
                                      absl::StrJoin(indexes, ", "));
  if (files.empty())
    return absl::NotFoundError("the folder has no .safetensors file");
  REMUL_RETURN_IF_ERROR(CheckNoneIsMissing(files));
  return OpenShards(folder, std::move(files));
}

}  // namespace

absl::StatusOr<std::vector<Shard>> OpenCheckpoint(const std::string& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return OpenFolder(path);
  if (absl::EndsWithIgnoreCase(path, ".json")) return OpenIndex(path);
  REMUL_ASSIGN_OR_RETURN(Safetensors file, Safetensors::Open(path));
  std::vector<Shard> shards;
  shards.push_back({path, std::move(file)});
  return shards;
}

}  // namespace remul::server
