// Flags, variables and the config file: each value is used, or named as bad.

#include "server/daemon/flags.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace remul::server {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

struct Input {
  std::vector<std::string> flags;
  std::map<std::string, std::string> variables;
  std::optional<std::string> file;
};

// Runs in an empty folder, with the config file in its subfolder "etc".
class FlagsTest : public ::testing::Test {
 protected:
  FlagsTest() {
    fs::create_directories(root_ / "etc");
    fs::current_path(root_);
  }
  ~FlagsTest() override {
    fs::current_path(before_);
    fs::remove_all(root_);
  }

  static std::variant<Flags, int> Parse(Input input, std::string& error) {
    if (input.file) {
      std::ofstream("etc/remuld.toml") << *input.file;
      input.variables["REMULD_CONFIG"] = "etc/remuld.toml";
    }
    std::vector<const char*> argv = {"remuld"};
    for (const std::string& word : input.flags) argv.push_back(word.c_str());
    for (const auto& [name, value] : input.variables)
      setenv(name.c_str(), value.c_str(), 1);
    ::testing::internal::CaptureStderr();
    auto result = ParseFlags(static_cast<int>(argv.size()), argv.data());
    error = ::testing::internal::GetCapturedStderr();
    for (const auto& [name, value] : input.variables) unsetenv(name.c_str());
    return result;
  }

  static Flags Accepted(const Input& input) {
    std::string error;
    const auto result = Parse(input, error);
    EXPECT_EQ(error, "");
    return result.index() == 0 ? std::get<Flags>(result) : Flags();
  }

  static std::string Refusal(const Input& input) {
    std::string error;
    const auto result = Parse(input, error);
    EXPECT_TRUE(result.index() == 1 && std::get<int>(result) != 0);
    return error;
  }

  // One value by each of the three ways, with how an error names that way.
  static std::map<std::string, Input> EachWay(const std::string& name,
                                              const std::string& value) {
    std::string variable = "REMULD_";
    for (const char c : name)
      variable += c == '-' ? '_' : static_cast<char>(std::toupper(c));
    return {{"--" + name, {.flags = {"--" + name + "=" + value}}},
            {variable, {.variables = {{variable, value}}}},
            {"etc/remuld.toml, line 2: \"" + name + "\"",
             {.file = "# First.\n" + name + " = '" + value + "'"}}};
  }

  std::string Beside(const char* name) const { return root_ / "etc" / name; }

 private:
  const fs::path before_ = fs::current_path();
  const fs::path root_ = fs::canonical(::testing::TempDir()) /
                         ("remuld-flags-" + std::to_string(getpid()));
};

TEST_F(FlagsTest, SizesTimesAndCountsAreReadAsWritten) {
  for (const auto& [text, bytes] :
       std::map<std::string, int64_t>{{"7.5GiB", 15 * kGiB / 2},
                                      {"0100MB", 100'000'000},
                                      {"0.1 gb", 100'000'000},
                                      {"2Gi", 2 * kGiB},
                                      {"8e9", 8'000'000'000},
                                      {"0x200000", 2 * kMiB},
                                      {"2_000_000B", 2'000'000}}) {
    for (const auto& [way, input] : EachWay("device-memory", text))
      EXPECT_EQ(Accepted(input).server.limits.device_bytes, bytes) << way;
  }
  for (const auto& [text, time] : std::map<std::string, int>{
           {"5s", 5000}, {"010", 10}, {"1.5 min", 90000}, {"250ms", 250}}) {
    for (const auto& [way, input] : EachWay("drain-ms", text))
      EXPECT_EQ(Accepted(input).server.drain, milliseconds(time)) << way;
  }
  for (const auto& [way, input] : EachWay("max-ops", "0100"))
    EXPECT_EQ(Accepted(input).server.limits.ops, 100) << way;
  for (const char* off : {"false", "0", "No", "OFF"}) {
    for (const auto& [way, input] : EachWay("insecure", off))
      EXPECT_FALSE(Accepted(input).server.insecure) << way;
  }
  for (const auto& [way, input] : EachWay("insecure", "Yes"))
    EXPECT_TRUE(Accepted(input).server.insecure) << way;
}

TEST_F(FlagsTest, ABadValueIsNamedWithWhereItStands) {
  const std::map<std::string, std::vector<std::string>> bad = {
      {"device-memory",
       {"lots", "GiB", "1,5GiB", "-1GiB", "8GiBs", "1500000.5", "17EiB",
        "18446744073711648768", "1e400", "nanMB"}},
      {"drain-ms", {"5x", "1.5", "0.5ms", "-1", "inf", "5 5s", "9999999h"}},
      {"max-ops", {"0", "1.000", "1,000", "4294967297", "5k"}},
      {"insecure", {"maybe", "1x"}},
      {"socket-mode", {"999", "0x1b0", "66"}},
      {"listen", {"7365"}},
      {"metrics", {"host:99999"}},
      {"devices", {"cpu,cuda:0", "gpu"}},
      {"cuda-without", {"pools", "fp8,none"}},
      {"log-level", {"loud"}},
      {"preload", {"absent"}},
      {"tokens", {"absent", ""}},
      {"tls-client-ca", {""}}};
  for (const auto& [name, values] : bad) {
    for (const std::string& value : values) {
      for (const auto& [way, input] : EachWay(name, value))
        EXPECT_THAT(Refusal(input),
                    HasSubstr(absl::StrCat(way, " is \"", value, "\"")));
    }
  }
}

TEST_F(FlagsTest, TheCommandLineWinsOverTheFileAndThatOverTheEnvironment) {
  const Limits limits = Accepted({{"--max-ops", "1"},
                                  {{"REMULD_MAX_OPS", "3"},
                                   {"REMULD_MAX_LEASES", "3"},
                                   {"REMULD_MAX_REGIONS", "3"}},
                                  "max-ops = 2\nmax-leases = 2"})
                            .server.limits;
  EXPECT_EQ(limits.ops, 1);
  EXPECT_EQ(limits.leases, 2);
  EXPECT_EQ(limits.regions, 3);
  std::ofstream("other") << "max-ops = 4";
  EXPECT_EQ(
      Accepted({{"--config", "other"}, {}, "max-ops = 2"}).server.limits.ops,
      4);
}

TEST_F(FlagsTest, NoValueIsLostToAnEmptyOrRepeatedOne) {
  EXPECT_THAT(Refusal({{"--plan-cache", "--max-ops=1"}}),
              HasSubstr("--plan-cache needs a value"));
  EXPECT_EQ(Accepted({{"--plan-cache=", "--max-ops=1"}}).server.limits.ops, 1);
  EXPECT_THAT(Refusal({{"--insecure="}}), HasSubstr("true or false"));
  EXPECT_THAT(Refusal({{"--max-ops", ""}}), HasSubstr("--max-ops is \"\""));
  EXPECT_THAT(Refusal({{"--max-ops=1", "--max-ops=2"}}), HasSubstr("once"));
  EXPECT_THAT(Refusal({.file = "max-ops = 1\nprobe = false\nMAX_OPS = 2"}),
              AllOf(HasSubstr("line 1"), HasSubstr("line 3")));
  EXPECT_THAT(Refusal({.variables = {{"REMULD_CONFIG", ""}}}),
              HasSubstr("REMULD_CONFIG"));
  EXPECT_THAT(Refusal({.variables = {{"REMULD_CONFIG", "absent"}}}),
              HasSubstr("No such file"));
  EXPECT_THAT(Accepted({.variables = {{"REMULD_MAX_OPS", ""}}}).warnings,
              ElementsAre(HasSubstr("REMULD_MAX_OPS is empty")));
}

TEST_F(FlagsTest, AMistypedVariableIsRefusedButNotThoseOfAService) {
  for (const char* name :
       {"REMULD_TOKEN", "REMULD_TOKENS_FILE", "REMULD_CONFGI", "remuld_tokens",
        "REMULD_PORT", "REMULD_DRAIN"}) {
    EXPECT_THAT(Refusal({.variables = {{name, "secret"}}}),
                AllOf(HasSubstr(name), HasSubstr("did you mean REMULD_"),
                      ::testing::Not(HasSubstr("secret"))));
  }
  EXPECT_THAT(
      Accepted({.variables = {{"REMULD_PORT", "tcp://10.0.0.1:7365"},
                              {"REMULD_PORT_7365_TCP_PROTO", "tcp"},
                              {"REMULD_SERVICE_HOST", "10.0.0.1"},
                              {"REMULD_SERVICE_PORT_METRICS", "9365"},
                              {"REMULD_METRICS_PORT", "tcp://10.0.0.1:9365"}}})
          .warnings,
      IsEmpty());
  EXPECT_THAT(Accepted({.variables = {{"REMULD_PID", "7"}}}).warnings,
              ElementsAre(HasSubstr("REMULD_PID")));
}

TEST_F(FlagsTest, TheFileIsToml) {
  const Flags flags = Accepted({.file = R"(
socket = "s#1 \u00e9.sock"  # A comment.
socket-mode = 0o660
max-ops = 100_000
preload = []
"plan-cache" = '''
a,b'''
devices = [  # [Two.]
  "cpu",     # "cuda"
  'cpu',
]
no-merge = true)"});
  EXPECT_EQ(flags.server.socket, "s#1 é.sock");
  EXPECT_EQ(flags.server.socket_mode, 0660);
  EXPECT_EQ(flags.server.limits.ops, 100000);
  EXPECT_THAT(flags.server.preload, IsEmpty());
  EXPECT_EQ(flags.server.plan_cache, "a,b");
  EXPECT_EQ(flags.devices, "cpu,cpu");
  EXPECT_FALSE(flags.server.scheduler.merge);
}

TEST_F(FlagsTest, TheFileMayHaveTheHabitsOfIniFiles) {
  const Flags flags = Accepted(
      {.file = "\xef\xbb\xbf; Caf\xe9\r[default]\r\n"
               "listen = [::1]:0\rQUEUE_MEMORY=64 mib # Caf\xe9\n"
               "socket_mode\u00a0=\u00a00660\nno-merge\n--max-ops = 7#Seven.\n"
               "devices = cpu cpu\ndevices = [cpu,\n cpu]\n"
               "plan-cache = \"a\\q\"\nsocket = /run/a.sock"});
  EXPECT_EQ(flags.server.listen, "[::1]:0");
  EXPECT_EQ(flags.server.limits.queued_bytes, 64 * kMiB);
  EXPECT_EQ(flags.server.socket_mode, 0660);
  EXPECT_FALSE(flags.server.scheduler.merge);
  EXPECT_EQ(flags.server.limits.ops, 7);
  EXPECT_EQ(flags.devices, "cpu,cpu,cpu,cpu");
  EXPECT_EQ(flags.server.plan_cache, "a\\q");
  EXPECT_EQ(flags.server.socket, "/run/a.sock");
}

TEST_F(FlagsTest, AFaultInTheFileIsNamedWithItsLine) {
  for (const auto& [line, cause] : std::map<std::string, std::string>{
           {"queue-memroy = 1",
            "\"queue-memroy\" is not a key; did you mean "
            "queue-memory"},
           {"[server]", "\"[server]\" begins a table"},
           {"max-ops: 5", "\"max-ops: 5\" is not a key"},
           {"config = 'other'", "\"config\" cannot be set"},
           {"plan-cache = false", "\"plan-cache\" is not a switch"},
           {"tokens", "\"tokens\" is not a switch"},
           {"socket = s#1.sock", "\"socket\" ends at a #"},
           {"socket = \"a", "\"socket\" has a quote"},
           {"socket = “a”", "\"socket\" has curly quotes"},
           {"socket = {a = 1}", "\"socket\" cannot be a table"},
           {"max-ops = [1, 2]", "\"max-ops\" takes one value"},
           {"max-ops =", "\"max-ops\" is \"\""},
           {"preload = ['a'", "\"preload\" has a ["}}) {
    EXPECT_THAT(
        Refusal({.file = "devices = [\r\n'cpu']\r\n\r\n" + line + "\n"}),
        HasSubstr("etc/remuld.toml, line 4: " + cause));
  }
}

TEST_F(FlagsTest, APathIsLookedForInTheWorkingFolderAndThenBesideTheFile) {
  fs::create_directory("etc/state");
  for (const char* name : {"key", "etc/key", "etc/tokens", "etc/w"})
    std::ofstream(name) << "";
  const Flags flags = Accepted({.file = R"(
tls-key = "key"
tokens = "tokens"
plan-cache = "state/plans.json"
preload = "ann=m/=w")"});
  EXPECT_EQ(flags.tls.key, "key");
  EXPECT_EQ(flags.tokens, Beside("tokens"));
  EXPECT_EQ(flags.server.plan_cache, Beside("state/plans.json"));
  EXPECT_THAT(flags.server.preload,
              ElementsAre(AllOf(Field(&PreloadSource::tenant, "ann"),
                                Field(&PreloadSource::prefix, "m/"),
                                Field(&PreloadSource::path, Beside("w")))));
  EXPECT_THAT(Refusal({{"--tokens", "tokens"}, {}, ""}),
              HasSubstr("No such file"));
}

TEST_F(FlagsTest, AnUnusedFolderDoesNotHideTheDataFolderBesideTheFile) {
  const auto found = [] {
    return Accepted({.file = "data-dir = 'data'"}).server.data_dir.path;
  };
  fs::create_directory("data");
  fs::create_directory("etc/data");
  EXPECT_EQ(found(), "data");
  std::ofstream("etc/data/manifest.sqlite") << "";
  EXPECT_EQ(found(), Beside("data"));
  std::ofstream("data/manifest.sqlite") << "";
  EXPECT_EQ(found(), "data");
}

}  // namespace
}  // namespace remul::server
