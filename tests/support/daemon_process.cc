#include "tests/support/daemon_process.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <utility>

#include "common/status_macros.h"
#include "tests/support/loopback.h"

namespace remul {

absl::StatusOr<std::unique_ptr<DaemonProcess>> DaemonProcess::Start(
    std::vector<std::string> flags) {
  if (std::none_of(flags.begin(), flags.end(), [](const std::string& flag) {
        return flag.starts_with("--devices");
      })) {
    const char* devices = std::getenv("REMUL_TEST_DEVICES");
    flags.insert(flags.end(), {"--devices", devices ? devices : "cpu"});
  }
  // Tests make many calls fail on purpose.
  setenv("REMULD_LOG_LEVEL", "warning", /*replace=*/0);
  // Not under $TMPDIR, which may be too long for a socket's path.
  std::string folder = "/tmp/remul-test-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr)
    return absl::ErrnoToStatus(errno, "cannot make a folder in /tmp");
  std::unique_ptr<DaemonProcess> daemon(
      new DaemonProcess(std::move(folder), std::move(flags)));
  REMUL_RETURN_IF_ERROR(daemon->ReservePort());
  REMUL_RETURN_IF_ERROR(daemon->Restart());
  return daemon;
}

DaemonProcess::DaemonProcess(std::string folder, std::vector<std::string> flags)
    : folder_(std::move(folder)), flags_(std::move(flags)) {}

absl::Status DaemonProcess::ReservePort() {
  port_ = UniqueFd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (setsockopt(port_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0)
    return absl::ErrnoToStatus(errno, "cannot reserve a port");
  REMUL_ASSIGN_OR_RETURN(address_, BindToLoopback(port_));
  return absl::OkStatus();
}

DaemonProcess::~DaemonProcess() {
  child_.reset();
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

int DaemonProcess::Stop() {
  child_->Signal(SIGTERM);
  return child_->Wait();
}

void DaemonProcess::Kill() {
  child_->Signal(SIGKILL);
  child_->Wait();
}

absl::Status DaemonProcess::Restart() {
  child_.reset();
  std::vector<std::string> flags = flags_;
  flags.insert(flags.end(), {"--listen", address_, "--socket", socket_path()});
  const char* other = std::getenv("REMUL_TEST_DAEMON");
  REMUL_ASSIGN_OR_RETURN(child_,
                         ChildProcess::Start(other ? other : "remuld", flags));
  constexpr std::string_view kReady = "listening on ";
  const absl::StatusOr<std::string> line = child_->ReadLine(absl::Minutes(2));
  if (!line.ok() || !line->starts_with(kReady)) {
    return absl::UnavailableError("remuld did not start: " +
                                  line.value_or(line.status().ToString()));
  }
  return absl::OkStatus();
}

void DaemonProcess::Pause() {
  if (pid() == 0) return;
  child_->Signal(SIGSTOP);
  waitpid(pid(), nullptr, WUNTRACED);
}

void DaemonProcess::Resume() { child_->Signal(SIGCONT); }

}  // namespace remul
