#include "client/load/runner.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <deque>
#include <future>
#include <random>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/load/driver.h"
#include "client/load/operands.h"
#include "client/load/program_calls.h"
#include "client/load/search_calls.h"
#include "common/status_macros.h"

namespace remul::load {
namespace {

using Seconds = std::chrono::duration<double>;

int ConnectionsOf(const Scenario& scenario, const Level& level) {
  return std::min(scenario.connections, level.concurrency);
}

// The share of connection `index`.
Calls::Counts CountsOf(const Scenario& scenario, const Level& level,
                       const Work& work, int index) {
  constexpr int64_t kSampleBytes = 256 << 20;
  const int connections = ConnectionsOf(scenario, level);
  const auto share = [&](int total) {
    return (total + connections - 1 - index) / connections;
  };
  const int64_t samples = std::clamp<int64_t>(
      kSampleBytes / std::ssize(scenario.work) / work.out_bytes(), 1,
      scenario.samples);
  return {share(level.concurrency), share(static_cast<int>(samples))};
}

double BytesOf(const Work& work, Calls::Counts counts) {
  if (work.is_product()) return Operands::Bytes(work, counts);
  return 2.0 * counts.slots * static_cast<double>(work.input_bytes) +
         (counts.slots + counts.samples) *
             static_cast<double>(work.output_bytes);
}

absl::Status CheckMemory(const Scenario& scenario, const Level& level) {
  double bytes = 0;
  for (const Work& work : scenario.work) {
    // The check keeps 32 bytes for each row of B, and 16 for each column.
    bytes += static_cast<double>(work.b_bytes() + 32 * work.k + 16 * work.n);
    for (int i = 0; i < ConnectionsOf(scenario, level); ++i)
      bytes += BytesOf(work, CountsOf(scenario, level, work, i));
  }
  if (bytes <= static_cast<double>(scenario.max_memory))
    return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "with %d in flight the arrays need %.0f bytes, but --max-memory is %d",
      level.concurrency, bytes, scenario.max_memory));
}

void DrawProgress(const std::string& label, double fraction) {
  constexpr int kWidth = 30;
  fraction = std::min(fraction, 1.0);
  absl::FPrintF(stderr, "\r%s [%-*s] %3.0f%%\033[K", label, kWidth,
                std::string(static_cast<size_t>(fraction * kWidth), '#'),
                fraction * 100);
}

// Drives every connection for `seconds`, and returns how long that took.
double DriveAll(std::deque<Driver>& drivers, double seconds, bool sample,
                const std::string& progress_label, Stats& stats) {
  const Time begin = std::chrono::steady_clock::now();
  const Time end =
      begin + std::chrono::duration_cast<Time::duration>(Seconds(seconds));
  const auto elapsed = [begin] {
    return Seconds(std::chrono::steady_clock::now() - begin).count();
  };
  std::vector<std::future<Stats>> parts;
  parts.reserve(drivers.size());
  for (Driver& driver : drivers) {
    parts.push_back(std::async(std::launch::async, &Driver::Drive, &driver,
                               begin, end, sample));
  }
  for (const std::future<Stats>& part : parts) {
    while (part.wait_for(std::chrono::milliseconds(200)) !=
           std::future_status::ready) {
      if (!progress_label.empty())
        DrawProgress(progress_label, elapsed() / seconds);
    }
  }
  const double took = std::max(elapsed(), seconds);
  for (std::future<Stats>& part : parts) stats.Merge(part.get());
  if (!progress_label.empty()) absl::FPrintF(stderr, "\r\033[K");
  return took;
}

absl::StatusOr<Run> RunLevel(const Scenario& scenario, size_t number,
                             const std::vector<Client>& clients,
                             const std::vector<std::optional<Weights>>& weights,
                             std::mt19937_64& seeds) {
  const Level& level = scenario.levels[number];
  const absl::Duration timeout = absl::Seconds(scenario.timeout_seconds);
  Run run{level, ConnectionsOf(scenario, level)};
  std::deque<Driver> drivers;
  for (int i = 0; i < run.connections; ++i) {
    std::vector<std::unique_ptr<Calls>> kinds;
    for (size_t w = 0; w < scenario.work.size(); ++w) {
      const Work& work = scenario.work[w];
      const Calls::Counts counts = CountsOf(scenario, level, work, i);
      REMUL_ASSIGN_OR_RETURN(
          kinds.emplace_back(),
          weights[w] ? Operands::Create(clients[i], work, *weights[w], counts,
                                        seeds(), timeout)
          : work.program.empty()
              ? MakeSearchCalls(clients[i], work, counts, seeds(), timeout)
              : MakeProgramCalls(clients[i], work, counts, seeds(), timeout));
    }
    drivers.emplace_back(
        clients[i], std::move(kinds),
        Driver::Options{
            .slots = CountsOf(scenario, level, scenario.work[0], i).slots,
            .rate = level.rate / run.connections,
            .synchronous = level.rate == 0 && level.concurrency == 1,
            .timeout = timeout,
            .seed = seeds()});
  }
  const auto label = [&](const char* phase) {
    return scenario.progress ? absl::StrFormat("run %d of %d: %s", number + 1,
                                               scenario.levels.size(), phase)
                             : "";
  };
  if (scenario.warmup_seconds > 0) {
    Stats warmup;
    DriveAll(drivers, scenario.warmup_seconds, false, label("warming up"),
             warmup);
    run.stats.errors = warmup.errors;
    run.stats.first_error = warmup.first_error;
  }
  run.seconds =
      DriveAll(drivers, scenario.seconds, true, label("measuring"), run.stats);
  for (Driver& driver : drivers) driver.Check(run.stats);
  return run;
}

}  // namespace

absl::StatusOr<Results> RunScenario(Scenario scenario) {
  const absl::Duration timeout = absl::Seconds(scenario.timeout_seconds);
  for (Work& work : scenario.work) {
    if (work.is_product()) continue;
    REMUL_ASSIGN_OR_RETURN(const Client client,
                           Client::Connect(scenario.address, scenario.connect));
    REMUL_RETURN_IF_ERROR(work.program.empty()
                              ? MeasureSearch(client, work, timeout)
                              : MeasureProgram(client, work, timeout));
  }
  int connections = 1;
  for (const Level& level : scenario.levels) {
    REMUL_RETURN_IF_ERROR(CheckMemory(scenario, level));
    connections = std::max(connections, ConnectionsOf(scenario, level));
  }
  std::vector<Client> clients;
  while (std::ssize(clients) < connections) {
    REMUL_ASSIGN_OR_RETURN(Client client,
                           Client::Connect(scenario.address, scenario.connect));
    clients.push_back(std::move(client));
  }
  Results results{.lane = clients[0].transport(), .work = scenario.work};
  REMUL_ASSIGN_OR_RETURN(results.server, clients[0].Info(timeout));

  std::mt19937_64 seeds(scenario.seed);
  std::vector<std::optional<Weights>> weights;
  for (const Work& work : scenario.work) {
    weights.emplace_back();
    if (!work.is_product()) continue;
    REMUL_ASSIGN_OR_RETURN(weights.back(),
                           Weights::Create(clients[0], work, seeds(), timeout));
  }
  for (size_t i = 0; i < scenario.levels.size(); ++i) {
    absl::StatusOr<Run> run = RunLevel(scenario, i, clients, weights, seeds);
    results.stopped = run.status();
    if (!run.ok()) break;
    results.runs.push_back(*std::move(run));
  }
  if (results.runs.empty()) return results.stopped;
  return results;
}

}  // namespace remul::load
