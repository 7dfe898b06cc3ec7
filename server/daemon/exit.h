#ifndef REMUL_SERVER_DAEMON_EXIT_H_
#define REMUL_SERVER_DAEMON_EXIT_H_

// Ways out that wait for no thread, device or client. They require
// StartLogging.
namespace remul::server {

// Logs `reason`, unless stderr blocks for a second, and exits with 1.
[[noreturn]] void ExitAtOnce(const char* reason) noexcept;

// Turns an uncaught failure to get memory into ExitAtOnce.
void ExitWhenMemoryRunsOut();

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_EXIT_H_
