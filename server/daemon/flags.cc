#include "server/daemon/flags.h"

#include <limits>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "server/daemon/default_budgets.h"
#include "server/daemon/quantity.h"
#include "server/daemon/settings.h"
#include "server/disk/data_folder.h"

namespace remul::server {
namespace {

using Kind = Setting::Kind;
using Value = SettingValue;

constexpr int64_t kMostBytes = int64_t{1} << 50;
constexpr std::chrono::milliseconds kLongest = std::chrono::hours(365 * 24);

std::string Lowered(const Value& value) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(value.text));
}

// Sets `target` to `when_on`, or to its opposite.
Setting Switch(const char* name, bool& target, const char* help,
               bool when_on = true) {
  return {name, Kind::kSwitch, "", help, "", [=, &target](const Value& value) {
            const std::string word = Lowered(value);
            const auto among = [&](const std::vector<std::string>& words) {
              return absl::c_linear_search(words, word);
            };
            const std::optional<int64_t> number = ParseInteger(word);
            const bool on =
                among({"true", "on", "yes", "enable", "t", "y", "+"}) ||
                number > 0;
            if (!on && !number &&
                !among({"false", "off", "no", "disable", "f", "n", "-"}))
              return value.Refuse("true or false");
            target = on == when_on;
            return absl::OkStatus();
          }};
}

Setting Size(const char* name, int64_t& bytes, int64_t least, int64_t most,
             const char* help) {
  return {name, Kind::kOne, "SIZE", help, "", [=, &bytes](const Value& value) {
            bytes = ParseSize(value.text).value_or(-1);
            if (bytes >= least && bytes <= most) return absl::OkStatus();
            return value.Refuse(
                absl::StrCat("a size such as 500MB or 1.5GiB, from ",
                             least / kMiB, "MiB to ", most / kGiB, "GiB"));
          }};
}

Setting Time(const char* name, std::chrono::milliseconds& time,
             const char* help, int64_t least = 0) {
  return {name,
          Kind::kOne,
          "TIME",
          help,
          std::to_string(time.count()),
          [=, &time](const Value& value) {
            time = ParseTime(value.text).value_or(-kLongest);
            if (time.count() >= least && time <= kLongest)
              return absl::OkStatus();
            return value.Refuse(absl::StrCat(
                "whole milliseconds, or a time such as 1.5s, 10m or 1h, from ",
                least, "ms to a year"));
          }};
}

Setting Count(const char* name, int& count, const char* help, int least = 1,
              int most = std::numeric_limits<int>::max()) {
  return {name,
          Kind::kOne,
          "COUNT",
          help,
          std::to_string(count),
          [=, &count](const Value& value) {
            const int64_t number = ParseInteger(value.text).value_or(-1);
            if (number < least || number > most)
              return value.Refuse(
                  absl::StrCat("a whole number from ", least, " to ", most));
            count = static_cast<int>(number);
            return absl::OkStatus();
          }};
}

Setting Choice(const char* name, std::string& choice,
               const std::vector<std::string>& choices, const char* help) {
  return {name,
          Kind::kOne,
          absl::StrJoin(choices, "|"),
          help,
          choice,
          [=, &choice](const Value& value) {
            choice = Lowered(value);
            return absl::c_linear_search(choices, choice)
                       ? absl::OkStatus()
                       : value.Refuse("one of " + absl::StrJoin(choices, ", "));
          }};
}

// If it is empty by default, it may be given as empty.
Setting HostAndPort(const char* name, std::string& address, const char* help) {
  const bool optional = address.empty();
  return {name,
          Kind::kOne,
          "HOST:PORT",
          help,
          address,
          [=, &address](const Value& value) {
            address = std::string(absl::StripAsciiWhitespace(value.text));
            if (optional && address.empty()) return absl::OkStatus();
            return Address::Parse(value.where.c_str(), address).status();
          }};
}

absl::Status NotFound(const Value& value) {
  return value.Refuse(
      value.folder.empty()
          ? "a path that exists (No such file or directory)"
          : "a path that exists (No such file or directory, from the working "
            "folder or beside the config file)");
}

// A file that keeps callers out, so it is never dropped for being empty. A
// probe does not read it.
Setting SecurityFile(const char* name, std::string& path, const bool& probe,
                     const char* help) {
  return {name,
          Kind::kPath,
          "FILE",
          help,
          "",
          [&](const Value& value) {
            if (value.text.empty())
              return value.Refuse("a file, or leave it out to do without");
            const std::optional<std::string> found = value.Find(value.text);
            path = found.value_or(value.text);
            return found || probe ? absl::OkStatus() : NotFound(value);
          },
          /*apply_empty_variable=*/true};
}

// A file that the daemon makes if it is not there. Empty is the default.
Setting OwnFile(const char* name, std::string& path, const char* help) {
  return {name, Kind::kPath, "FILE", help, "", [&path](const Value& value) {
            const std::filesystem::path given = value.text;
            path = given;
            if (path.empty()) return absl::OkStatus();
            if (const auto found = value.Find(given)) {
              path = *found;
            } else if (given.has_parent_path()) {
              if (const auto folder = value.Find(given.parent_path()))
                path = *folder / given.filename();
            }
            return absl::OkStatus();
          }};
}

Setting DataDir(std::string& path) {
  Setting setting =
      OwnFile("data-dir", path, "A folder that keeps names over restarts");
  setting.type = "DIR";
  // Another folder of that name in the working folder must not hide the data.
  setting.apply = [&path, as_file = setting.apply](const Value& value) {
    if (value.text.empty()) return as_file(value);
    const auto manifest = value.Find(absl::StrCat(value.text, "/", kManifest));
    if (!manifest) return as_file(value);
    path = std::filesystem::path(*manifest).parent_path();
    return absl::OkStatus();
  };
  return setting;
}

Setting SocketMode(mode_t& mode) {
  return {"socket-mode",
          Kind::kOne,
          "MODE",
          "Its permissions, in octal",
          "0600",
          [&mode](const Value& value) {
            std::string digits = Lowered(value);
            if (digits.starts_with("0o")) digits.erase(1, 1);
            if (digits.size() == 4 && digits[0] == '0') digits.erase(0, 1);
            if (digits.size() != 3 ||
                digits.find_first_not_of("01234567") != std::string::npos)
              return value.Refuse("a mode such as 0660");
            mode = std::stoi(digits, nullptr, 8);
            return absl::OkStatus();
          }};
}

Setting DeviceList(std::string& devices) {
  return {"devices",
          Kind::kList,
          "LIST",
          "auto, cpu, cuda, or a list such as cuda:0,cuda:1",
          devices,
          [&devices,
           names = std::vector<std::string>()](const Value& value) mutable {
            for (const absl::string_view name :
                 absl::StrSplit(value.text, ',', absl::SkipWhitespace()))
              names.emplace_back(name);
            devices = absl::StrJoin(names, ",");
            return CheckDevices(value.where, devices);
          }};
}

Setting FeatureList(GpuFeatures& features) {
  const std::string names =
      "all, or any of " +
      GpuFeatures::Parse("all").value_or(GpuFeatures()).ToString();
  return {"cuda-without",
          Kind::kList,
          "LIST",
          "Run as on a GPU that lacks " + names,
          "",
          [names, &features](const Value& value) {
            const auto named = GpuFeatures::Parse(value.text);
            if (!named) return value.Refuse(names);
            features |= *named;
            return absl::OkStatus();
          }};
}

// Reads [TENANT=][PREFIX=]PATH, where a path may have equals signs of its own.
// Nothing if the path is not found.
std::optional<PreloadSource> FindSource(const Value& value, std::string text) {
  PreloadSource source{.given = text};
  while (!value.Find(text)) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos || equals == 0 || !source.prefix.empty())
      return std::nullopt;
    const std::string head = text.substr(0, equals);
    if (head.find(',') != std::string::npos) return std::nullopt;
    if (head.ends_with('/') || head.ends_with('.') || head.ends_with(':')) {
      source.prefix = head;
    } else if (source.tenant.empty()) {
      source.tenant = head;
    } else {
      return std::nullopt;
    }
    text.erase(0, equals + 1);
  }
  source.path = *value.Find(text);
  return text.empty() ? std::nullopt : std::optional(source);
}

Setting PreloadList(std::vector<PreloadSource>& sources, const bool& probe) {
  return {
      "preload",
      Kind::kList,
      "[TENANT=][PREFIX/=]PATH",
      "Safetensors files or checkpoint folders, to store by name at start-up",
      "",
      [&](const Value& value) {
        if (probe) return absl::OkStatus();
        // A path may have commas of its own.
        if (auto whole = FindSource(value, value.text)) {
          sources.push_back(*std::move(whole));
          return absl::OkStatus();
        }
        for (const absl::string_view part :
             absl::StrSplit(value.text, ',', absl::SkipWhitespace())) {
          const std::string text(absl::StripAsciiWhitespace(part));
          auto source = FindSource(value, text);
          if (!source) return NotFound({text, value.where, value.folder});
          sources.push_back(*std::move(source));
        }
        return absl::OkStatus();
      }};
}

std::vector<Setting> SettingsOf(Flags& flags) {
  ServerOptions& server = flags.server;
  Limits& limits = server.limits;
  return {
      // First, since others depend on it.
      Switch(
          "probe", flags.probe,
          "Exit with 0 if the daemon that the other flags describe is serving"),
      Switch("check", flags.check,
             "Try each device, print what this host offers, and exit with 0 if "
             "all is well"),
      HostAndPort("listen", server.listen, "For gRPC; port 0 picks a free one"),
      Switch("insecure", server.insecure,
             "Allow a --listen host other than loopback without TLS and "
             "authentication"),
      SecurityFile("tls-cert", flags.tls.certificate, flags.probe,
                   "The server's certificate and chain, as PEM; SIGHUP reads "
                   "the TLS files again"),
      SecurityFile("tls-key", flags.tls.key, flags.probe, "Its key, as PEM"),
      SecurityFile("tls-client-ca", flags.tls.client_ca, flags.probe,
                   "Demand client certificates that these authorities signed"),
      SecurityFile("tokens", flags.tokens, flags.probe,
                   "Tenants and their tokens, as TOML; SIGHUP reads it again"),
      OwnFile(
          "socket", server.socket,
          "The local lane's socket (default: private to the user, by port)"),
      SocketMode(server.socket_mode),
      DeviceList(flags.devices),
      Size("device-memory", limits.device_bytes, kMiB, kMostBytes,
           "For each device, such as 8GiB (default: 90% of a GPU's free "
           "memory, or half of the host's; less in a cgroup)"),
      Size("pinned-memory", limits.pinned_bytes, 32 * kMiB, kMostBytes,
           "For regions, rings and staging (default: half of the host's "
           "memory; less in a cgroup)"),
      Size("queue-memory", limits.queued_bytes, kMiB, kMostBytes,
           "For admitted requests (default: 1GiB; less in a cgroup)"),
      Count("queue-depth", limits.queue_depth,
            "Requests that one tenant has admitted to one device"),
      Time("queue-ms", limits.queue_time, "Their estimated device time", 4),
      Count("max-rank", limits.rank, "Axes of a tensor", 2, kMaxRank),
      Count("max-ops", limits.ops, "Ops in a request"),
      Count("max-tensors", limits.tensors,
            "Tensors on the devices, and further handles to them"),
      Count("max-regions", limits.regions, "Regions of shared memory"),
      Count("max-leases", limits.leases, "Leases"),
      Count("max-connections", limits.connections,
            "Connections, on both lanes together"),
      Size("max-message", limits.message_bytes, 2 * kMiB, kGiB,
           "One gRPC request or response (default: 16MiB)"),
      Time("max-work-ms", limits.work, "A request's estimated device time"),
      Time("lease-grace-ms", limits.lease_grace,
           "How long a lease outlives its stream"),
      Time("upload-idle-ms", limits.upload_idle,
           "How long an upload may go without a write"),
      Time("drain-ms", server.drain,
           "How long accepted work may go on after SIGTERM"),
      Time("stall-ms", server.stall,
           "How long a device may finish no step before health checks fail", 1),
      Size("workspace", flags.cuda.workspace_bytes, kLeastWorkspaceBytes,
           4 * kGiB,
           "What cuBLASLt may use on each of a GPU's two streams (default: "
           "32MiB)"),
      Count("tune-candidates", flags.cuda.algorithms,
            "Algorithms to time for a hot shape; 1 turns tuning off", 1,
            Algorithm::kMost),
      FeatureList(flags.cuda.without),
      OwnFile("plan-cache", server.plan_cache,
              "A file that keeps the results of tuning over restarts"),
      PreloadList(server.preload, flags.probe),
      DataDir(server.data_dir.path),
      Size("disk-limit", server.data_dir.limit, kMiB, kMostBytes,
           "For the names in that folder (default: the whole disk)"),
      HostAndPort("metrics", server.metrics,
                  "Serve /metrics and /healthz over HTTP"),
      Choice("log-format", flags.log.format, {"text", "json"},
             "How the log on stderr is written"),
      Choice("log-level", flags.log.level,
             {"debug", "info", "warning", "error"},
             "The least that is logged; debug has every call"),
      Switch("no-bulk", server.bulk,
             "Move large arrays by gRPC alone, without plain TCP connections "
             "beside it",
             /*when_on=*/false),
      Switch("no-merge", server.scheduler.merge, "Run each request by itself",
             /*when_on=*/false),
  };
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, const char* const* argv) {
  Flags flags;
  flags.server.limits.queued_bytes = DefaultQueueBytes();
  if (const std::optional<int> exit_code =
          ApplySettings(SettingsOf(flags), argc, argv, flags.warnings))
    return *exit_code;
  return flags;
}

}  // namespace remul::server
