#include "server/daemon/flags.h"

#include <iterator>
#include <limits>
#include <sstream>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace remul::server {
namespace {

constexpr int64_t kLongestMs = int64_t{365} * 24 * 3600 * 1000;

// TOML whose keys may be spelled as flags or as the variables are.
class ConfigFile : public CLI::ConfigTOML {
 public:
  std::vector<CLI::ConfigItem> from_config(std::istream& input) const override {
    const std::string text(std::istreambuf_iterator<char>(input), {});
    // Else a comment would swallow all the lines that end in a bare CR.
    std::istringstream body(absl::StrReplaceAll(
        absl::StripPrefix(text, "\xef\xbb\xbf"), {{"\r", "\n"}}));
    std::vector<CLI::ConfigItem> items = CLI::ConfigBase::from_config(body);
    for (CLI::ConfigItem& item : items)
      item.name =
          absl::AsciiStrToLower(absl::StrReplaceAll(item.name, {{"_", "-"}}));
    return items;
  }
};

void AddSize(CLI::App& app, const char* name, int64_t& bytes, int64_t least,
             int64_t most, const char* help) {
  app.add_option(name, bytes, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(least, most).description(""))
      ->type_name("SIZE");
}

void AddTime(CLI::App& app, const char* name, std::chrono::milliseconds& time,
             const char* help, int64_t least = 0) {
  app.add_option_function<int64_t>(
         name,
         [&time](int64_t count) { time = std::chrono::milliseconds(count); },
         help)
      ->check(CLI::Range(least, kLongestMs).description(""))
      ->default_str(std::to_string(time.count()));
}

void AddCount(CLI::App& app, const char* name, int& count, const char* help,
              int least = 1, int most = std::numeric_limits<int>::max()) {
  app.add_option(name, count, help)
      ->capture_default_str()
      ->check(CLI::Range(least, most).description(""));
}

void AddFile(CLI::App& app, const char* name, std::string& path,
             const char* help) {
  app.add_option(name, path, help)->type_name("FILE");
}

void AddChoice(CLI::App& app, const char* name, std::string& value,
               const std::vector<std::string>& choices, const char* help) {
  app.add_option(name, value, help)
      ->capture_default_str()
      ->transform(CLI::IsMember(choices, CLI::ignore_case));
}

}  // namespace

std::optional<int64_t> ParseSize(std::string text) {
  try {
    // It leaves a plain number in `text`.
    if (!CLI::AsSizeValue(/*kb_is_1000=*/true)(text).empty())
      return std::nullopt;
  } catch (const CLI::ValidationError&) {
    return std::nullopt;
  }
  int64_t bytes = 0;
  if (!absl::SimpleAtoi(text, &bytes)) return std::nullopt;
  return bytes;
}

std::variant<Flags, int> ParseFlags(int argc, const char* const* argv) {
  Flags flags;
  ServerOptions& server = flags.server;
  Limits& limits = server.limits;
  std::string mode = "0600";
  bool no_merge = false;
  constexpr int64_t kMost = int64_t{1} << 50;

  CLI::App app(
      "Multiplies matrices for other processes, on this machine's GPUs or its "
      "CPU.",
      "remuld");
  app.set_version_flag("--version", REMUL_VERSION);
  app.set_config("--config", "", "A TOML file whose keys are these flags");
  app.config_formatter(std::make_shared<ConfigFile>());
  app.allow_config_extras(CLI::config_extras_mode::error);
  app.add_option("--listen", server.listen,
                 "HOST:PORT for gRPC; port 0 picks a free one")
      ->capture_default_str();
  app.add_flag("--insecure", server.insecure,
               "Allow a --listen host other than loopback without TLS and "
               "authentication");
  AddFile(app, "--tls-cert", flags.tls.certificate,
          "The server's certificate and chain, as PEM");
  AddFile(app, "--tls-key", flags.tls.key, "Its key, as PEM");
  AddFile(app, "--tls-client-ca", flags.tls.client_ca,
          "Demand client certificates that these authorities signed");
  AddFile(app, "--tokens", flags.tokens,
          "Tenants and their tokens, as TOML; SIGHUP reads it again");
  app.add_option(
      "--socket", server.socket,
      "The local lane's socket (default: private to the user, by port)");
  app.add_option("--socket-mode", mode, "Its permissions, in octal")
      ->capture_default_str()
      ->check([](const std::string& text) {
        const bool octal =
            text.find_first_not_of("01234567") == std::string::npos &&
            (text.size() == 3 || (text.size() == 4 && text[0] == '0'));
        return octal ? "" : text + " is not a mode such as 0660";
      });
  app.add_option("--devices", flags.devices,
                 "auto, cpu, cuda, or a list such as cuda:0,cuda:1")
      ->capture_default_str()
      ->multi_option_policy(CLI::MultiOptionPolicy::Join)
      ->delimiter(',');
  AddSize(app, "--device-memory", limits.device_bytes, kMiB, kMost,
          "For each device, such as 8GiB (default: 90% of a GPU's free memory, "
          "or half of the host's)");
  AddSize(app, "--pinned-memory", limits.pinned_bytes, 32 * kMiB, kMost,
          "For regions and staging (default: half of the host's memory)");
  AddSize(app, "--queue-memory", limits.queued_bytes, kMiB, kMost,
          "For admitted requests (default: 1GiB)");
  AddCount(app, "--queue-depth", limits.queue_depth,
           "Requests that one tenant has admitted to one device");
  AddTime(app, "--queue-ms", limits.queue_time, "Their estimated device time",
          4);
  AddCount(app, "--max-rank", limits.rank, "Axes of a tensor", 2, kMaxRank);
  AddCount(app, "--max-ops", limits.ops, "Ops in a request");
  AddCount(app, "--max-tensors", limits.tensors,
           "Tensors on the devices, and further handles to them");
  AddCount(app, "--max-regions", limits.regions, "Regions of shared memory");
  AddCount(app, "--max-leases", limits.leases, "Leases");
  AddCount(app, "--max-connections", limits.connections,
           "Connections, on both lanes together");
  AddSize(app, "--max-message", limits.message_bytes, 2 * kMiB, kGiB,
          "One gRPC request or response (default: 16MiB)");
  AddTime(app, "--max-work-ms", limits.work,
          "A request's estimated device time");
  AddTime(app, "--lease-grace-ms", limits.lease_grace,
          "How long a lease outlives its stream");
  AddTime(app, "--upload-idle-ms", limits.upload_idle,
          "How long an upload may go without a write");
  AddTime(app, "--drain-ms", server.drain,
          "How long accepted work may go on after SIGTERM");
  AddSize(
      app, "--workspace", flags.cuda.workspace_bytes, kLeastWorkspaceBytes,
      4 * kGiB,
      "What cuBLASLt may use on each of a GPU's two streams (default: 32MiB)");
  AddCount(app, "--tune-candidates", flags.cuda.algorithms,
           "Algorithms to time for a hot shape; 1 turns tuning off", 1,
           Algorithm::kMost);
  AddFile(app, "--plan-cache", server.plan_cache,
          "A file that keeps the results of tuning over restarts");
  app.add_option("--preload", server.preload,
                 "Safetensors files whose tensors to store by name at start-up")
      ->type_name("[TENANT=]FILE")
      ->delimiter(',');
  app.add_option("--metrics", server.metrics,
                 "Serve /metrics and /healthz over HTTP")
      ->type_name("HOST:PORT");
  AddChoice(app, "--log-format", flags.log.format, {"text", "json"},
            "How the log on stderr is written");
  AddChoice(app, "--log-level", flags.log.level,
            {"debug", "info", "warning", "error"},
            "The least that is logged; debug has every call");
  app.add_flag(
      "--probe", flags.probe,
      "Exit with 0 if the daemon that the other flags describe is serving");
  app.add_flag("--no-merge", no_merge, "Run each request by itself");
  for (CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr() || option == app.get_version_ptr())
      continue;
    option->envname("REMULD_" + absl::AsciiStrToUpper(absl::StrReplaceAll(
                                    option->get_single_name(), {{"-", "_"}})));
  }

  CLI11_PARSE(app, argc, argv);
  server.socket_mode = std::stoi(mode, nullptr, 8);
  server.scheduler.merge = !no_merge;
  return flags;
}

}  // namespace remul::server
