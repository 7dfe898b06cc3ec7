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
#include "common/status_macros.h"

namespace remul::load {
namespace {

using Seconds = std::chrono::duration<double>;

int ConnectionsOf(const Plan& plan, const Level& level) {
  return std::min(plan.connections, level.concurrency);
}

// The share of connection `index`.
Operands::Counts CountsOf(const Plan& plan, const Level& level,
                          const Work& work, int index) {
  constexpr int64_t kSampleBytes = 256 << 20;
  const int connections = ConnectionsOf(plan, level);
  const auto share = [&](int total) {
    return (total + connections - 1 - index) / connections;
  };
  const int64_t samples = std::clamp<int64_t>(
      kSampleBytes / std::ssize(plan.work) / work.out_bytes(), 1, plan.samples);
  return {share(level.concurrency), share(static_cast<int>(samples))};
}

absl::Status CheckMemory(const Plan& plan, const Level& level) {
  double bytes = 0;
  for (const Work& work : plan.work) {
    // The check keeps 32 bytes for each row of B, and 16 for each column.
    bytes += static_cast<double>(work.b_bytes() + 32 * work.k + 16 * work.n);
    for (int i = 0; i < ConnectionsOf(plan, level); ++i)
      bytes += Operands::Bytes(work, CountsOf(plan, level, work, i));
  }
  if (bytes <= static_cast<double>(plan.max_memory)) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "with %d in flight the arrays need %.0f bytes, but --max-memory is %d",
      level.concurrency, bytes, plan.max_memory));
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
                const std::string& progress_label, Tally& tally) {
  const Time begin = std::chrono::steady_clock::now();
  const Time end =
      begin + std::chrono::duration_cast<Time::duration>(Seconds(seconds));
  const auto elapsed = [begin] {
    return Seconds(std::chrono::steady_clock::now() - begin).count();
  };
  std::vector<std::future<Tally>> parts;
  parts.reserve(drivers.size());
  for (Driver& driver : drivers) {
    parts.push_back(std::async(std::launch::async, &Driver::Drive, &driver,
                               begin, end, sample));
  }
  for (const std::future<Tally>& part : parts) {
    while (part.wait_for(std::chrono::milliseconds(200)) !=
           std::future_status::ready) {
      if (!progress_label.empty())
        DrawProgress(progress_label, elapsed() / seconds);
    }
  }
  const double took = std::max(elapsed(), seconds);
  for (std::future<Tally>& part : parts) tally.Merge(part.get());
  if (!progress_label.empty()) absl::FPrintF(stderr, "\r\033[K");
  return took;
}

absl::StatusOr<Run> RunLevel(const Plan& plan, size_t number,
                             const std::vector<Client>& clients,
                             const std::vector<Weights>& weights,
                             std::mt19937_64& seeds) {
  const Level& level = plan.levels[number];
  const absl::Duration timeout = absl::Seconds(plan.timeout_seconds);
  Run run{level, ConnectionsOf(plan, level)};
  std::deque<Driver> drivers;
  for (int i = 0; i < run.connections; ++i) {
    std::vector<Operands> kinds;
    for (size_t w = 0; w < plan.work.size(); ++w) {
      REMUL_ASSIGN_OR_RETURN(
          Operands kind,
          Operands::Create(clients[i], plan.work[w], weights[w],
                           CountsOf(plan, level, plan.work[w], i), seeds(),
                           timeout));
      kinds.push_back(std::move(kind));
    }
    drivers.emplace_back(
        clients[i], std::move(kinds),
        Driver::Options{
            .slots = CountsOf(plan, level, plan.work[0], i).slots,
            .rate = level.rate / run.connections,
            .synchronous = level.rate == 0 && level.concurrency == 1,
            .timeout = timeout,
            .seed = seeds()});
  }
  const auto label = [&](const char* phase) {
    return plan.progress ? absl::StrFormat("run %d of %d: %s", number + 1,
                                           plan.levels.size(), phase)
                         : "";
  };
  if (plan.warmup_seconds > 0) {
    Tally warmup;
    DriveAll(drivers, plan.warmup_seconds, false, label("warming up"), warmup);
    run.tally.errors = warmup.errors;
    run.tally.first_error = warmup.first_error;
  }
  run.seconds =
      DriveAll(drivers, plan.seconds, true, label("measuring"), run.tally);
  for (Driver& driver : drivers) driver.Check(run.tally);
  return run;
}

}  // namespace

absl::StatusOr<Results> RunPlan(const Plan& plan) {
  int connections = 1;
  for (const Level& level : plan.levels) {
    REMUL_RETURN_IF_ERROR(CheckMemory(plan, level));
    connections = std::max(connections, ConnectionsOf(plan, level));
  }
  std::vector<Client> clients;
  while (std::ssize(clients) < connections) {
    REMUL_ASSIGN_OR_RETURN(Client client,
                           Client::Connect(plan.address, plan.connect));
    clients.push_back(std::move(client));
  }
  const absl::Duration timeout = absl::Seconds(plan.timeout_seconds);
  Results results{.lane = clients[0].transport(), .work = plan.work};
  REMUL_ASSIGN_OR_RETURN(results.server, clients[0].Info(timeout));

  std::mt19937_64 seeds(plan.seed);
  std::vector<Weights> weights;
  for (const Work& work : plan.work) {
    REMUL_ASSIGN_OR_RETURN(Weights b,
                           Weights::Create(clients[0], work, seeds(), timeout));
    weights.push_back(std::move(b));
  }
  for (size_t i = 0; i < plan.levels.size(); ++i) {
    absl::StatusOr<Run> run = RunLevel(plan, i, clients, weights, seeds);
    results.stopped = run.status();
    if (!run.ok()) break;
    results.runs.push_back(*std::move(run));
  }
  if (results.runs.empty()) return results.stopped;
  return results;
}

}  // namespace remul::load
