#include "server/daemon/plan_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/unique_fd.h"
#include "nlohmann/json.hpp"
#include "server/core/algorithm.h"
#include "server/core/field.h"
#include "server/core/limits.h"
#include "spdlog/spdlog.h"

namespace remul::server {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr uintmax_t kMostBytes = 64 * kMiB;

absl::StatusOr<TunedPlans::Table> Read(const fs::path& path) try {
  if (fs::file_size(path) > kMostBytes)
    return absl::DataLossError("it is larger than 64 MiB");
  const auto file = nlohmann::json::parse(std::ifstream(path));
  if (const int version = file.at("version"); version != kVersion)
    return absl::DataLossError(
        absl::StrCat("its version is ", version, ", not ", kVersion));
  auto table = file.at("plans").get<TunedPlans::Table>();
  for (const auto& [family, shapes] : table) {
    for (const auto& [shape, algorithm] : shapes) {
      if (algorithm < 0 || algorithm >= Algorithm::kMost)
        return absl::DataLossError(
            absl::StrCat("it names the algorithm ", algorithm));
    }
  }
  return table;
} catch (const std::exception& error) {
  return absl::DataLossError(
      absl::StrCat("it is damaged: ", Quoted(error.what())));
}

}  // namespace

absl::StatusOr<PlanFile> PlanFile::Open(const fs::path& path,
                                        const Devices& devices) {
  std::error_code error;
  // A link is followed, so that it stays a link.
  PlanFile file(fs::weakly_canonical(fs::absolute(path, error), error));
  const bool exists = fs::exists(file.path_, error);
  if ((exists && !fs::is_regular_file(file.path_, error)) ||
      !fs::is_directory(file.path_.parent_path(), error)) {
    return absl::InvalidArgumentError(
        absl::StrCat("--plan-cache is ", Quoted(path.string()),
                     "; name a plain file, in a folder that exists"));
  }
  absl::StatusOr<TunedPlans::Table> table =
      exists ? Read(file.path_) : TunedPlans::Table();
  if (!table.ok()) {
    spdlog::warn("ignoring the plan cache {}, because {}",
                 Quoted(path.string()), std::string(table.status().message()));
    file.unreadable_ = true;
    table = TunedPlans::Table();
  } else if (!table->empty() &&
             absl::c_none_of(devices, [&](const auto& device) {
               return table->contains(FamilyOf(device->traits()));
             })) {
    spdlog::warn(
        "ignoring the plan cache {}, because it is stale: it has nothing for "
        "{}",
        Quoted(path.string()), FamilyOf(devices[0]->traits()));
  }
  file.plans_ = std::make_shared<TunedPlans>(*std::move(table));
  return file;
}

void PlanFile::SaveChanges() {
  const uint64_t changes = plans_->changes();
  if (std::exchange(saved_changes_, changes) == changes) return;
  if (const absl::Status status = Save(); !status.ok())
    spdlog::warn("cannot save the plan cache {}: {}", Quoted(path_.string()),
                 std::string(status.message()));
}

absl::Status PlanFile::Save() {
  const std::string text =
      nlohmann::json{{"version", kVersion}, {"plans", plans_->Copy()}}.dump(1) +
      "\n";
  std::string draft = path_.string() + ".XXXXXX";
  const UniqueFd file(mkostemp(draft.data(), O_CLOEXEC));
  if (file.get() < 0) return absl::ErrnoToStatus(errno, "create");
  absl::Cleanup remove_draft = [&] { unlink(draft.c_str()); };
  // A short write sets no error.
  errno = ENOSPC;
  if (write(file.get(), text.data(), text.size()) != std::ssize(text) ||
      fsync(file.get()) != 0)
    return absl::ErrnoToStatus(errno, "write");
  if (unreadable_ &&
      rename(path_.c_str(), (path_.string() + ".ignored").c_str()) != 0 &&
      errno != ENOENT)
    return absl::ErrnoToStatus(errno, "move the old file aside");
  unreadable_ = false;
  if (rename(draft.c_str(), path_.c_str()) != 0)
    return absl::ErrnoToStatus(errno, "rename");
  std::move(remove_draft).Cancel();
  return absl::OkStatus();
}

}  // namespace remul::server
