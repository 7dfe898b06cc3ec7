#ifndef REMUL_SERVER_DAEMON_PLAN_FILE_H_
#define REMUL_SERVER_DAEMON_PLAN_FILE_H_

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "server/daemon/devices.h"
#include "server/executor/tuned_plans.h"

namespace remul::server {

// The file of --plan-cache; docs/operations.md gives its format.
class PlanFile {
 public:
  // Reads the file, if there is one. What it cannot use it ignores, with a
  // warning. Fails only if no file could ever be written at `path`.
  static absl::StatusOr<PlanFile> Open(const std::filesystem::path& path,
                                       const Devices& devices);

  const std::shared_ptr<TunedPlans>& plans() const { return plans_; }

  // Replaces the file atomically if there are new plans. A failure is a
  // warning.
  void SaveChanges();

 private:
  explicit PlanFile(std::filesystem::path path) : path_(std::move(path)) {}

  absl::Status Save();

  std::filesystem::path path_;
  std::shared_ptr<TunedPlans> plans_;
  uint64_t saved_changes_ = 0;
  // It may be some other file of the user's, so it is not simply overwritten.
  bool unreadable_ = false;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_PLAN_FILE_H_
