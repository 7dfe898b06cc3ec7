#include "server/daemon/logging.h"

#include <atomic>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "spdlog/async.h"
#include "spdlog/pattern_formatter.h"
#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"

namespace remul::server {
namespace {

using Json = nlohmann::ordered_json;

constexpr char kCalls[] = "calls";
constexpr int kFailuresEachSecond = 20;

bool as_json = false;
// It has a thread of its own, since calls end on threads that must not wait for
// stderr.
spdlog::logger* call_log = nullptr;
// Never freed, so that it serves until the process has ended.
spdlog::logger* fatal_log = nullptr;

// Without its braces.
std::string Members(const Json& object) {
  const std::string text = object.dump(-1, ' ', /*ensure_ascii=*/true,
                                       Json::error_handler_t::replace);
  return text.substr(1, text.size() - 2);
}

// Writes an event's text so that it can neither end its line nor steer a
// terminal.
class Payload final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& event, const std::tm& /*time*/,
              spdlog::memory_buf_t& line) override {
    const std::string text(event.payload.begin(), event.payload.end());
    std::string safe;
    if (as_json) {
      safe = event.logger_name == kCalls ? text : Members({{"message", text}});
    } else {
      for (const unsigned char c : text)
        safe += absl::ascii_isprint(c) ? std::string(1, static_cast<char>(c))
                                       : absl::StrFormat("\\x%02x", c);
    }
    line.append(safe.data(), safe.data() + safe.size());
  }
  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<Payload>();
  }
};

bool MayLogAFailure() {
  static std::atomic<int64_t> second = 0;
  static std::atomic<int> logged = 0;
  const int64_t now = Clock::now().time_since_epoch() / std::chrono::seconds(1);
  if (second.exchange(now) != now) logged = 0;
  return ++logged <= kFailuresEachSecond;
}

}  // namespace

void StartLogging(const LogOptions& options) {
  as_json = options.format == "json";
  auto formatter = std::make_unique<spdlog::pattern_formatter>(
      spdlog::pattern_time_type::utc);
  formatter->add_flag<Payload>('*').set_pattern(
      as_json ? R"({"time":"%Y-%m-%dT%T.%fZ","level":"%l",%*})"
              : "%Y-%m-%dT%T.%eZ [%^%l%$] %*");
  spdlog::set_formatter(std::move(formatter));
  spdlog::set_level(spdlog::level::from_str(options.level));
  spdlog::set_default_logger(spdlog::stderr_color_mt("remuld"));
  fatal_log = new spdlog::logger(*spdlog::default_logger());
  call_log =
      spdlog::create_async_nb<spdlog::sinks::stderr_color_sink_mt>(kCalls)
          .get();
}

void StopLogging() { spdlog::shutdown(); }

void LogFatal(const char* reason) { fatal_log->critical("{}", reason); }

void LogCall(const CallContext& context, const absl::Status& status,
             const TenantTable& tenants) {
  const auto level = !status.ok() && MayLogAFailure() ? spdlog::level::info
                                                      : spdlog::level::debug;
  if (!call_log->should_log(level)) return;
  const std::string tenant = tenants.NameOf(context.caller.tenant);
  const std::string code = absl::StatusCodeToString(status.code());
  const std::string message(status.message());
  call_log->log(
      level, "{}",
      as_json
          ? Members({{"request_id", context.id},
                     {"tenant", tenant},
                     {"method", context.method},
                     {"status", code},
                     {"message", message}})
          : absl::StrFormat("request_id=%d tenant=%s method=%s status=%s %s",
                            context.id, tenant, context.method, code, message));
}

}  // namespace remul::server
