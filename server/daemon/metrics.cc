#include "server/daemon/metrics.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "absl/strings/strip.h"
#include "prometheus/metric_family.h"
#include "prometheus/text_serializer.h"

namespace remul::server {
namespace {

using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

Labels With(Labels labels, const char* name, std::string value) {
  labels.push_back({name, std::move(value)});
  return labels;
}

class Page {
 public:
  void Counter(const char* name, const char* help, Labels labels, auto value) {
    Add(name, help, MetricType::Counter, std::move(labels)).counter.value =
        static_cast<double>(value);
  }
  void Gauge(const char* name, const char* help, Labels labels, auto value) {
    Add(name, help, MetricType::Gauge, std::move(labels)).gauge.value =
        static_cast<double>(value);
  }
  // Shows the first `buckets`, with values divided by `per_unit`.
  void Distribution(const char* name, const char* help, Labels labels,
                    const Histogram& values, double per_unit, int buckets) {
    auto& shown =
        Add(name, help, MetricType::Histogram, std::move(labels)).histogram;
    for (int i = 0; i < Histogram::kBuckets; ++i) {
      shown.sample_count += values.counts[i];
      if (i < buckets)
        shown.bucket.push_back({shown.sample_count, (1 << i) / per_unit});
    }
    shown.bucket.push_back(
        {shown.sample_count, std::numeric_limits<double>::infinity()});
    shown.sample_sum = static_cast<double>(values.sum) / per_unit;
  }

  std::string Render() const {
    return prometheus::TextSerializer().Serialize(families_);
  }

 private:
  prometheus::ClientMetric& Add(const char* name, const char* help,
                                MetricType type, Labels labels) {
    auto family =
        std::find_if(families_.begin(), families_.end(),
                     [&](const auto& known) { return known.name == name; });
    if (family == families_.end())
      family = families_.insert(family, {name, help, type});
    return family->metric.emplace_back(
        prometheus::ClientMetric{std::move(labels)});
  }

  std::vector<prometheus::MetricFamily> families_;
};

void AddDevice(const DeviceHeap& heap, const DeviceStats& stats,
               const TenantTable& tenants, Page& page) {
  const Labels device = {{"device", std::to_string(heap.index())}};
  const DeviceTraits& traits = heap.device().traits();
  page.Gauge("remul_device_info", "What a device is.",
             With(With(With(device, "kind", traits.kind), "model", traits.name),
                  "library", traits.library),
             1);
  page.Gauge("remul_queue_jobs", "Jobs that are waiting or running.", device,
             stats.jobs);
  for (const auto& [stage, times] : {std::pair("queue", &stats.queued),
                                     {"run", &stats.running},
                                     {"copy", &stats.copying},
                                     {"compute", &stats.computing}}) {
    page.Distribution(
        "remul_stage_seconds", "How long jobs spent in each stage.",
        With(device, "stage", stage), *times, 1e6, Histogram::kBuckets - 1);
  }
  page.Distribution("remul_merge_size", "For each job, how many ran as one.",
                    device, stats.merged, 1, 8);
  for (const auto& [result, count] :
       {std::pair("hit", stats.plan_hits), {"miss", stats.plan_misses}}) {
    page.Counter("remul_plan_lookups_total", "Lookups in the plan cache.",
                 With(device, "result", result), count);
  }
  page.Gauge("remul_plans_tuned", "Shapes that have a tuned plan.", device,
             stats.plans_tuned);
  page.Gauge("remul_plans_waiting", "Hot shapes that wait to be tuned.", device,
             stats.plans_waiting);
  for (const auto& [tenant, usage] : stats.by_tenant) {
    const Labels own = With(device, "tenant", tenants.NameOf(tenant));
    page.Counter("remul_device_seconds_total", "Device time.", own,
                 std::chrono::duration<double>(usage.device_time).count());
    page.Counter("remul_flops_total", "Real multiplications and additions.",
                 own, usage.flops);
    for (const auto& [direction, bytes] :
         {std::pair("in", usage.bytes_in), {"out", usage.bytes_out}}) {
      page.Counter("remul_bytes_total",
                   "Bytes of operands read from host memory, and of results "
                   "written there.",
                   With(own, "direction", direction), bytes);
    }
  }
}

void AddBudget(const Budget::Use& use, const TenantTable& tenants, Page& page) {
  absl::string_view key = use.rules.key;
  const bool memory = absl::ConsumeSuffix(&key, "_bytes");
  Labels budget = {{"budget", std::string(key)}};
  if (use.rules.device)
    budget = With(budget, "device", std::to_string(*use.rules.device));
  page.Gauge(memory ? "remul_memory_limit_bytes" : "remul_held_limit",
             "A budget's limit.", budget, use.rules.limit);
  for (const auto& [tenant, used] : use.by_tenant) {
    page.Gauge(memory ? "remul_memory_bytes" : "remul_held",
               "What a tenant holds of a budget.",
               With(budget, "tenant", tenants.NameOf(tenant)), used);
  }
  for (const auto& [tenant, quota] : use.quotas) {
    page.Gauge(memory ? "remul_memory_quota_bytes" : "remul_held_quota",
               "The most that a tenant may hold of a budget.",
               With(budget, "tenant", tenants.NameOf(tenant)), quota);
  }
}

}  // namespace

std::string RenderMetrics(const Store& store, const Scheduler& scheduler,
                          Service& service) {
  Page page;
  const TenantTable& tenants = service.tenants();
  page.Gauge("remul_build_info", "The daemon's release.",
             {{"version", REMUL_VERSION}}, 1);
  for (const auto& [key, count] : service.calls().Stats()) {
    const auto& [method, code, tenant] = key;
    page.Counter("remul_calls_total", "Calls that have ended, on both lanes.",
                 {{"method", std::string(method)},
                  {"status", absl::StatusCodeToString(code)},
                  {"tenant", tenants.NameOf(tenant)}},
                 count);
  }
  for (const auto& heap : store.heaps)
    AddDevice(*heap, scheduler.Stats(heap->index()), tenants, page);
  for (const Budget::Use& use : store.budget.Stats())
    AddBudget(use, tenants, page);
  if (service.names().has_folder()) {
    page.Gauge("remul_disk_bytes", "What counts against --disk-limit.", {},
               service.names().disk_bytes());
  }
  return page.Render();
}

}  // namespace remul::server
