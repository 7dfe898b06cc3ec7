#ifndef REMUL_TESTS_SUPPORT_DAEMON_PROCESS_H_
#define REMUL_TESTS_SUPPORT_DAEMON_PROCESS_H_

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "tests/support/child_process.h"

namespace remul {

// A running remuld, from the folder of the test's executable, on a free
// loopback port and a private socket. Start it on a thread that outlives it.
class DaemonProcess {
 public:
  // Returns once it serves. `flags` has one word an entry. Unless they include
  // "--devices", that is $REMUL_TEST_DEVICES, or else "cpu".
  static absl::StatusOr<std::unique_ptr<DaemonProcess>> Start(
      std::vector<std::string> flags = {});

  // Kills it if it still runs.
  ~DaemonProcess();

  // HOST:PORT.
  const std::string& address() const { return address_; }
  std::string socket_path() const { return folder_ + "/remul.sock"; }
  pid_t pid() const { return child_->pid(); }

  // Sends SIGTERM, waits, and returns the exit status.
  int Stop();
  // Sends SIGKILL and waits.
  void Kill();
  // Kills it if it still runs, and starts another on the same port and socket.
  absl::Status Restart();
  // Freezes it, so that it answers nothing, and thaws it.
  void Pause();
  void Resume();

 private:
  DaemonProcess(std::string folder, std::vector<std::string> flags);
  absl::Status ReservePort();

  const std::string folder_;
  const std::vector<std::string> flags_;
  // It never listens, but keeps other programs from getting the port before a
  // restart.
  UniqueFd port_;
  std::string address_;
  std::optional<ChildProcess> child_;
};

}  // namespace remul

#endif  // REMUL_TESTS_SUPPORT_DAEMON_PROCESS_H_
