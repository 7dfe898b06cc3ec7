#ifndef REMUL_CLIENT_LOAD_RUNNER_H_
#define REMUL_CLIENT_LOAD_RUNNER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/load/stats.h"
#include "client/load/work.h"
#include "remul/client.h"

namespace remul::load {

// How hard one run pushes, over all its connections.
struct Level {
  // Calls in flight: always in a closed loop, at most in an open one.
  int concurrency;
  // Calls a second in an open loop; 0 for a closed one.
  double rate = 0;
};

// What to run. docs/load.md explains each field under its flag.
struct Scenario {
  std::string address;
  ConnectOptions connect;
  std::vector<Work> work;
  std::vector<Level> levels;
  int connections = 1;
  double warmup_seconds = 0.5;
  double seconds = 2;
  double timeout_seconds = 30;
  int samples = 64;
  int64_t max_memory = int64_t{4} << 30;
  uint64_t seed = 1;
  // Draws a bar on standard error.
  bool progress = false;
};

struct Run {
  Level level;
  int connections;
  double seconds;
  Stats stats;
};

struct Results {
  ServerInfo server;
  Transport lane;
  std::vector<Work> work;
  std::vector<Run> runs;
  // Why the runs after these could not be set up.
  absl::Status stopped;
};

// Makes one run for each level. Failed calls and wrong results are counted,
// and are no error here.
absl::StatusOr<Results> RunScenario(Scenario scenario);

}  // namespace remul::load

#endif  // REMUL_CLIENT_LOAD_RUNNER_H_
