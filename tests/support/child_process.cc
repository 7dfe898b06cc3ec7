#include "tests/support/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <filesystem>

namespace remul {

absl::StatusOr<ChildProcess> ChildProcess::Start(
    const std::string& program, std::vector<std::string> arguments) {
  std::string path =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / program;
  if (access(path.c_str(), X_OK) != 0)
    return absl::NotFoundError(path + " is missing; build it first");
  std::vector<char*> argv = {path.data()};
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "pipe");
  UniqueFd reader(ends[0]);
  const UniqueFd writer(ends[1]);
  const pid_t pid = fork();
  if (pid < 0) return absl::ErrnoToStatus(errno, "fork");
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(writer.get(), STDOUT_FILENO);
    execv(argv[0], argv.data());
    _exit(127);
  }
  return ChildProcess(pid, std::move(reader));
}

ChildProcess& ChildProcess::operator=(ChildProcess&& other) noexcept {
  std::swap(pid_, other.pid_);
  std::swap(output_, other.output_);
  return *this;
}

ChildProcess::~ChildProcess() {
  Signal(SIGKILL);
  Wait();
}

absl::StatusOr<std::string> ChildProcess::ReadLine(absl::Duration timeout) {
  std::string line;
  while (true) {
    pollfd ready{output_.get(), POLLIN};
    if (poll(&ready, 1, static_cast<int>(ToInt64Milliseconds(timeout))) == 0)
      return absl::DeadlineExceededError("the program printed nothing more");
    char letter;
    if (read(output_.get(), &letter, 1) != 1) {
      if (line.empty()) return absl::OutOfRangeError("the program has ended");
      return line;
    }
    if (letter == '\n') return line;
    line += letter;
  }
}

absl::StatusOr<std::string> ChildProcess::ReadAll(absl::Duration timeout) {
  std::string text;
  while (true) {
    absl::StatusOr<std::string> line = ReadLine(timeout);
    if (absl::IsOutOfRange(line.status())) return text;
    if (!line.ok()) return line;
    text += *line + "\n";
  }
}

void ChildProcess::Signal(int signal) const {
  if (pid_ != 0) kill(pid_, signal);
}

int ChildProcess::Wait() {
  int status;
  if (pid_ == 0 || waitpid(std::exchange(pid_, 0), &status, 0) < 0) return -1;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace remul
