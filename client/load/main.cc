// remul-load; see docs/load.md.

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "client/load/output.h"
#include "client/load/runner.h"
#include "client/load/work.h"
#include "common/status_macros.h"

namespace remul::load {
namespace {

enum ExitStatus : uint8_t {
  kFine = 0,
  kWrong = 1,
  kNotRun = 2,
  kCallsFailed = 3,
  kCallsRefused = 4
};

constexpr int kMaxInFlight = 65536;

struct Flags {
  Scenario scenario;
  std::string lane = "auto";
  std::map<std::string, std::string> work;
  std::string token_file;
  bool tls = false;
  TlsOptions tls_options;
  std::string mix;
  std::vector<int> concurrencies = {1};
  std::vector<double> rates;
  int max_in_flight = 256;
  std::string format = "table";
  std::string output;
};

// Unlike CLI::Range, this refuses NaN.
CLI::Validator Between(double low, double high) {
  return {[=](const std::string& text) {
            double value;
            return absl::SimpleAtod(text, &value) && value >= low &&
                           value <= high
                       ? ""
                       : absl::StrFormat("%s is not a number from %g to %g",
                                         text, low, high);
          },
          ""};
}

void Declare(CLI::App& app, Flags& flags) {
  Scenario& scenario = flags.scenario;
  app.option_defaults()->always_capture_default();
  app.add_option("--address", scenario.address,
                 "HOST:PORT,... Default: $REMUL_ADDRESS, else localhost:7365");
  app.add_option("--lane", flags.lane, "How to reach the server")
      ->transform(CLI::IsMember({"auto", "grpc", "local"}, CLI::ignore_case));
  app.add_option("--socket", scenario.connect.socket,
                 "The local lane's socket");
  app.add_option("--token-file", flags.token_file,
                 "Holds the bearer token. Default: $REMUL_TOKEN is the token")
      ->check(CLI::ExistingFile);
  app.add_flag("--tls", flags.tls, "Use TLS. Each --tls-* flag implies it");
  for (const auto& [flag, value, help] :
       {std::tuple{"--tls-ca", &flags.tls_options.ca,
                   "Default: $REMUL_TLS_CA, else the system's roots"},
        {"--tls-cert", &flags.tls_options.cert, "Default: $REMUL_TLS_CERT"},
        {"--tls-key", &flags.tls_options.key, "Default: $REMUL_TLS_KEY"},
        {"--tls-server-name", &flags.tls_options.server_name,
         "Default: the address's host"}}) {
    app.add_option(flag, *value, help)->each([&flags](const std::string&) {
      flags.tls = true;
    });
  }
  app.add_flag_callback(
      "--no-retry", [&scenario] { scenario.connect.retry = false; },
      "Count each refusal by a full queue, and do not try again");

  CLI::Option* mix =
      app.add_option("--mix", flags.mix, "A JSON file of kinds of call");
  const auto add_field = [&](const char* flag, const char* key,
                             const char* help) {
    app.add_option_function<std::string>(
           flag,
           [&flags, key](const std::string& text) { flags.work[key] = text; },
           help)
        ->excludes(mix);
  };
  add_field("--shape", "shape", "MxNxK. Default: 1x4096x4096");
  add_field("--batch", "batch", "Matrices of A in a call. Default: 1");
  add_field("--dtype", "dtype",
            "f32, f64, f16, bf16 (the default), c64, c128, i8, e4m3 or e5m2");
  add_field("--out-dtype", "out_dtype",
            "The result's type. Default: i32 for i8, f32 for e4m3 and e5m2, "
            "else A's");
  add_field("--b", "b", "stored (the default) or sent");
  add_field("--program", "program",
            "A stored program to call, in place of a product");
  add_field("--index", "index", "An index to search, in place of a product");
  add_field("--k", "k", "The rows to find for each query. Default: 10");
  add_field(
      "--rows", "rows",
      "Rows in a call of the program, or queries in a search. Default: 1");
  add_field("--length", "length", "Rows in each sequence. Default: all");
  add_field("--ids", "ids", "Integer inputs are below this. Default: 2");
  add_field("--memory", "memory", "plain (the default) or shared");

  CLI::Option* closed = app.add_option("--concurrency", flags.concurrencies,
                                       "Closed loop: calls in flight, N,N,...")
                            ->delimiter(',')
                            ->check(Between(1, kMaxInFlight));
  CLI::Option* open = app.add_option("--rate", flags.rates,
                                     "Open loop: calls a second, R,R,...")
                          ->delimiter(',')
                          ->check(Between(1e-3, 1e9))
                          ->excludes(closed);
  app.add_option("--max-in-flight", flags.max_in_flight,
                 "Open loop: further calls wait")
      ->check(Between(1, kMaxInFlight))
      ->needs(open);
  app.add_option("--connections", scenario.connections,
                 "Clients that share the calls")
      ->check(Between(1, 1024));
  app.add_option("--warmup", scenario.warmup_seconds, "Seconds before each run")
      ->check(Between(0, 1e6));
  app.add_option("--duration", scenario.seconds, "Measured seconds of each run")
      ->check(Between(1e-3, 1e6));
  app.add_option("--timeout", scenario.timeout_seconds, "Seconds for each call")
      ->check(Between(1e-6, 1e6));
  app.add_option("--samples", scenario.samples,
                 "Results of each kind to check in each run")
      ->check(Between(1, 1e6));
  app.add_option("--max-memory", scenario.max_memory,
                 "For the arrays, such as 8GiB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true));
  app.add_option("--seed", scenario.seed,
                 "For the data, the mix and the arrivals");
  app.add_option("--format", flags.format, "Of the output")
      ->transform(CLI::IsMember({"table", "csv", "json"}, CLI::ignore_case));
  app.add_option("--output", flags.output, "A file. Default: standard output");
}

// The client checks the text, which may end in a line break.
absl::StatusOr<std::string> ReadToken(const std::string& path) {
  std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, path);
  std::string text(1 << 16, '\0');
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  if (absl::StripAsciiWhitespace(text).empty())
    return absl::InvalidArgumentError(path + " holds no token");
  return text;
}

absl::StatusOr<Scenario> MakeScenario(const Flags& flags) {
  Scenario scenario = flags.scenario;
  if (flags.tls) scenario.connect.tls = flags.tls_options;
  if (!flags.token_file.empty()) {
    REMUL_ASSIGN_OR_RETURN(scenario.connect.token, ReadToken(flags.token_file));
  }
  for (const Transport lane : {Transport::kGrpc, Transport::kLocal}) {
    if (flags.lane == TransportName(lane)) scenario.connect.transport = lane;
  }
  if (flags.mix.empty()) {
    auto fields = flags.work;
    if (!fields.contains("program") && !fields.contains("index"))
      fields.emplace("shape", "1x4096x4096");
    REMUL_ASSIGN_OR_RETURN(scenario.work.emplace_back(), ParseWork(fields));
  } else {
    REMUL_ASSIGN_OR_RETURN(scenario.work, ReadMix(flags.mix));
  }
  for (const double rate : flags.rates)
    scenario.levels.push_back({flags.max_in_flight, rate});
  if (flags.rates.empty()) {
    for (const int concurrency : flags.concurrencies)
      scenario.levels.push_back({concurrency});
  }
  scenario.progress = isatty(STDERR_FILENO) != 0;
  return scenario;
}

void Complain(const absl::Status& status, const char* what = "") {
  if (!status.ok())
    std::cerr << "remul-load: " << what << status.message() << "\n";
}

absl::StatusOr<ExitStatus> RunFlags(const Flags& flags) {
  REMUL_ASSIGN_OR_RETURN(const Scenario scenario, MakeScenario(flags));
  // A bad path shows before the runs, and an old file lasts until their end.
  if (!flags.output.empty() && !std::ofstream(flags.output, std::ios::app))
    return absl::ErrnoToStatus(errno, flags.output);
  REMUL_ASSIGN_OR_RETURN(const Results results, RunScenario(scenario));

  std::ofstream file;
  if (!flags.output.empty()) file.open(flags.output);
  std::ostream& out = flags.output.empty() ? std::cout : file;
  out << (flags.format == "json"  ? ToJson(results)
          : flags.format == "csv" ? ToCsv(results)
                                  : ToTable(results))
      << std::flush;
  const absl::Status written =
      out ? absl::OkStatus() : absl::ErrnoToStatus(errno, "cannot write");

  Stats all;
  for (const Run& run : results.runs) all.Merge(run.stats);
  Complain(all.first_wrong, "WRONG RESULT: ");
  Complain(all.first_error, "a call failed: ");
  Complain(all.first_refusal, "a call was refused: ");
  Complain(results.stopped, "stopped early: ");
  Complain(written);
  if (all.wrong > 0) return kWrong;
  if (!results.stopped.ok() || !written.ok()) return kNotRun;
  if (all.errors > 0) return kCallsFailed;
  return all.refused > 0 ? kCallsRefused : kFine;
}

int Main(int argc, char** argv) {
  CLI::App app("Loads a remuld, reports its speed and checks its results.",
               "remul-load");
  Flags flags;
  Declare(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kFine : kNotRun;
  }
  const absl::StatusOr<ExitStatus> status = RunFlags(flags);
  Complain(status.status());
  return status.value_or(kNotRun);
}

}  // namespace
}  // namespace remul::load

int main(int argc, char** argv) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  try {
    return remul::load::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "remul-load: " << error.what() << "\n";
    return remul::load::kNotRun;
  }
}
