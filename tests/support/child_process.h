#ifndef REMUL_TESTS_SUPPORT_CHILD_PROCESS_H_
#define REMUL_TESTS_SUPPORT_CHILD_PROCESS_H_

#include <sys/types.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/unique_fd.h"

namespace remul {

// A program from the running executable's folder, whose standard output is
// captured. It is killed with this object, and with the thread that started it.
class ChildProcess {
 public:
  static absl::StatusOr<ChildProcess> Start(const std::string& program,
                                            std::vector<std::string> arguments);

  ChildProcess(ChildProcess&& other) noexcept
      : pid_(std::exchange(other.pid_, 0)), output_(std::move(other.output_)) {}
  ChildProcess& operator=(ChildProcess&& other) noexcept;
  ~ChildProcess();

  // 0 once it has been waited for.
  pid_t pid() const { return pid_; }

  // The next line of output, without its end. OUT_OF_RANGE after the last.
  absl::StatusOr<std::string> ReadLine(absl::Duration timeout);
  // The rest of the output.
  absl::StatusOr<std::string> ReadAll(absl::Duration timeout);

  // Does nothing once it has been waited for.
  void Signal(int signal) const;
  // Its exit status, or 128 plus the signal that ended it. -1 the second time.
  int Wait();

 private:
  ChildProcess(pid_t pid, UniqueFd output)
      : pid_(pid), output_(std::move(output)) {}

  pid_t pid_;
  UniqueFd output_;
};

}  // namespace remul

#endif  // REMUL_TESTS_SUPPORT_CHILD_PROCESS_H_
