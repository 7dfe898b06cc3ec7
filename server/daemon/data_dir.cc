#include "server/daemon/data_dir.h"

#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/service/durable/load.h"
#include "spdlog/spdlog.h"

namespace remul::server {
namespace {

absl::Status InDataDir(const DataDirOptions& options,
                       const absl::Status& status) {
  return {status.code(),
          absl::StrCat("--data-dir ", options.path, ": ", status.message())};
}

}  // namespace

absl::StatusOr<std::unique_ptr<DataFolder>> OpenDataDir(
    const DataDirOptions& options, Store& store) {
  if (options.path.empty()) {
    if (options.limit == 0) return nullptr;
    return absl::InvalidArgumentError(
        "--disk-limit needs --data-dir; without that, nothing is kept on disk");
  }
  // A file that would pass RLIMIT_FSIZE is then only refused.
  std::signal(SIGXFSZ, SIG_IGN);
  auto folder = DataFolder::Open(options.path, options.limit);
  if (!folder.ok()) return InDataDir(options, folder.status());
  store.names.SkipGenerations((*folder)->last_generation());
  return folder;
}

absl::Status ServeDataDir(const DataDirOptions& options,
                          std::unique_ptr<DataFolder> folder, Store& store,
                          Scheduler& scheduler, Service& service,
                          const std::atomic<bool>* stop) {
  const Time start = Clock::now();
  const absl::StatusOr<LoadReport> report =
      LoadNames(*folder, store, scheduler, service.tenants(), stop);
  if (!report.ok()) return InDataDir(options, report.status());
  for (const std::string& error : report->errors) spdlog::error("{}", error);
  for (const std::string& warning : report->warnings)
    spdlog::warn("{}", warning);
  spdlog::info("loaded {} names from {} in {:.3f} s", report->loaded,
               options.path, Seconds(Clock::now() - start));
  service.names().UseFolder(std::move(folder));
  return absl::OkStatus();
}

}  // namespace remul::server
