#include "client/load/output.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace remul::load {
namespace {

using Json = nlohmann::ordered_json;

Json Describe(const Work& work) {
  if (!work.index.empty()) {
    return {
        {"name", work.name},   {"weight", work.weight},
        {"index", work.index}, {"rows", work.rows},
        {"k", work.top_k},     {"memory", work.shared ? "shared" : "plain"}};
  }
  if (!work.program.empty()) {
    return {{"name", work.name},
            {"weight", work.weight},
            {"program", work.program},
            {"rows", work.rows},
            {"sequences", work.sequences()},
            {"memory", work.shared ? "shared" : "plain"}};
  }
  return {{"name", work.name},
          {"weight", work.weight},
          {"shape", work.shape()},
          {"batch", work.batch},
          {"dtype", DTypeName(work.dtype)},
          {"out_dtype", DTypeName(work.out_dtype)},
          {"b", work.stored ? "stored" : "sent"},
          {"memory", work.shared ? "shared" : "plain"}};
}

// Every figure of a run. All three formats take them from here.
Json Describe(const Run& run) {
  const Stats& stats = run.stats;
  const Histogram& latency = stats.latency_ns;
  const auto calls = static_cast<double>(latency.count());
  const auto mean = [&](double sum) { return calls == 0 ? 0 : sum / calls; };
  const auto us = [](auto ns) { return static_cast<double>(ns) / 1e3; };
  return {
      {"mode", run.level.rate > 0 ? "open" : "closed"},
      {"concurrency", run.level.concurrency},
      {"rate", run.level.rate},
      {"connections", run.connections},
      {"seconds", run.seconds},
      {"calls", latency.count()},
      {"errors", stats.errors},
      {"refused", stats.refused},
      {"missed", stats.missed},
      {"checked", stats.checked},
      {"wrong", stats.wrong},
      {"calls_per_s", calls / run.seconds},
      {"tflops", stats.flops / run.seconds / 1e12},
      {"gb_per_s", stats.bytes / run.seconds / 1e9},
      {"mean_merged", mean(stats.merged)},
      {"latency_us",
       {{"mean", us(latency.mean())},
        {"p50", us(latency.Percentile(0.5))},
        {"p99", us(latency.Percentile(0.99))},
        {"p999", us(latency.Percentile(0.999))},
        {"max", us(latency.max())}}},
      {"time_us",
       {{"queue", us(mean(stats.queue_ns))},
        {"run", us(mean(stats.run_ns))},
        {"copy", us(mean(stats.copy_ns))},
        {"compute", us(mean(stats.compute_ns))},
        {"rest", us(latency.mean() - mean(stats.queue_ns + stats.run_ns))}}}};
}

// With nested fields named like "latency_us_p50".
Json Flatten(const Json& figures) {
  Json flat;
  for (const auto& [key, value] : figures.items()) {
    if (!value.is_object()) {
      flat[key] = value;
      continue;
    }
    for (const auto& [inner, figure] : value.items())
      flat[absl::StrCat(key, "_", inner)] = figure;
  }
  return flat;
}

struct Column {
  const char* title;
  const char* key;
  int width;
  int decimals;
};

constexpr Column kColumns[] = {
    {"calls/s", "calls_per_s", 9, 1},   {"TFLOP/s", "tflops", 8, 3},
    {"GB/s", "gb_per_s", 7, 3},         {"merged", "mean_merged", 6, 1},
    {"p50", "latency_us_p50", 9, 1},    {"p99", "latency_us_p99", 9, 1},
    {"p99.9", "latency_us_p999", 9, 1}, {"max", "latency_us_max", 9, 1},
    {"queue", "time_us_queue", 8, 0},   {"run", "time_us_run", 7, 0},
    {"copy", "time_us_copy", 7, 0},     {"compute", "time_us_compute", 7, 0},
    {"rest", "time_us_rest", 7, 0},     {"errors", "errors", 6, 0},
    {"refused", "refused", 7, 0},       {"missed", "missed", 6, 0},
    {"checked", "checked", 7, 0},       {"wrong", "wrong", 5, 0}};

}  // namespace

std::string ToTable(const Results& results) {
  std::string text =
      absl::StrFormat("remuld %s, %s lane", results.server.version,
                      TransportName(results.lane));
  for (const ServerInfo::Device& device : results.server.devices)
    absl::StrAppendFormat(&text, "; %s: %s", device.kind, device.name);
  for (const Work& work : results.work) {
    if (!work.index.empty()) {
      absl::StrAppendFormat(
          &text, "\n  %s: top %d for %d queries, %s memory, weight %g",
          absl::Utf8SafeCEscape(work.name), work.top_k, work.rows,
          work.shared ? "shared" : "plain", work.weight);
      continue;
    }
    if (!work.program.empty()) {
      absl::StrAppendFormat(
          &text, "\n  %s: %d rows in %d sequences, %s memory, weight %g",
          absl::Utf8SafeCEscape(work.name), work.rows, work.sequences(),
          work.shared ? "shared" : "plain", work.weight);
      continue;
    }
    absl::StrAppendFormat(
        &text, "\n  %s: %d of %s, %s to %s, B %s, %s memory, weight %g",
        absl::Utf8SafeCEscape(work.name), work.batch, work.shape(),
        DTypeName(work.dtype), DTypeName(work.out_dtype),
        work.stored ? "stored" : "sent", work.shared ? "shared" : "plain",
        work.weight);
  }
  const bool open = results.runs.front().level.rate > 0;
  absl::StrAppendFormat(&text, "\nTimes are in microseconds.\n\n%9s",
                        open ? "offered/s" : "in flight");
  for (const Column& column : kColumns)
    absl::StrAppendFormat(&text, " %*s", column.width, column.title);
  for (const Run& run : results.runs) {
    const Json figures = Flatten(Describe(run));
    absl::StrAppendFormat(&text, "\n%9g",
                          open ? run.level.rate : run.level.concurrency);
    for (const Column& column : kColumns) {
      absl::StrAppendFormat(&text, " %*.*f", column.width, column.decimals,
                            figures.at(column.key).get<double>());
    }
  }
  return text + "\n";
}

std::string ToCsv(const Results& results) {
  std::string text;
  for (const Run& run : results.runs) {
    const Json figures = Flatten(Describe(run));
    std::vector<std::string> keys;
    std::vector<std::string> values;
    for (const auto& [key, value] : figures.items()) {
      keys.push_back(key);
      values.push_back(value.is_string() ? value.get<std::string>()
                                         : value.dump());
    }
    if (text.empty()) text = absl::StrJoin(keys, ",") + "\n";
    absl::StrAppend(&text, absl::StrJoin(values, ","), "\n");
  }
  return text;
}

std::string ToJson(const Results& results) {
  Json json = {{"format", 1},
               {"server", {{"version", results.server.version}}},
               {"lane", TransportName(results.lane)}};
  for (const ServerInfo::Device& device : results.server.devices) {
    json["server"]["devices"].push_back(
        {{"kind", device.kind}, {"name", device.name}});
  }
  for (const Work& work : results.work) json["work"].push_back(Describe(work));
  for (const Run& run : results.runs) json["runs"].push_back(Describe(run));
  return json.dump(2) + "\n";
}

}  // namespace remul::load
