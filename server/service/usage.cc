// GetUsage.

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/core/field.h"
#include "server/service/decoder.h"
#include "server/service/service.h"

namespace remul::server {
namespace {

// So that a page fits a packet of the local lane.
constexpr int kPageSize = 256;
constexpr int64_t kPageBytes = 48 * kKiB;

int64_t Nanoseconds(Clock::duration time) {
  return std::chrono::nanoseconds(time).count();
}

// Leaves out the connections that have done nothing, such as bulk ones.
absl::btree_map<uint64_t, v1::ConnectionUsage> ListConnections(
    const Store& store, Tenant tenant, uint64_t after) {
  const auto open = store.connections.List(tenant);
  const auto holdings = store.leases.HoldingsByConnection(tenant);
  absl::btree_map<uint64_t, v1::ConnectionUsage> listed;
  for (const auto& [id, held] : holdings) {
    if (id <= after) continue;
    v1::ConnectionUsage& usage = listed[id];
    usage.set_tensor_bytes(held.tensor_bytes);
    usage.set_held_bytes(held.held_bytes);
    usage.set_region_bytes(held.region_bytes);
    usage.set_closed(!open.contains(id));
  }
  for (const auto& [id, entry] : open) {
    if (id <= after || (entry.calls == 0 && !listed.contains(id) &&
                        entry.device_time == Clock::duration::zero()))
      continue;
    v1::ConnectionUsage& usage = listed[id];
    usage.set_host(entry.peer.host);
    usage.set_pid(entry.peer.pid);
    usage.set_calls(entry.calls);
    usage.set_failed_calls(entry.failed_calls);
    usage.set_device_ns(Nanoseconds(entry.device_time));
  }
  return listed;
}

}  // namespace

void Service::GetUsage(const CallContext& context,
                       const v1::GetUsageRequest& request,
                       v1::GetUsageResponse& response, Done done) {
  uint64_t after = 0;
  absl::Status status = In("request", CheckKnown(request));
  if (!request.page_token().empty() &&
      !absl::SimpleAtoi(request.page_token(), &after)) {
    status.Update(absl::InvalidArgumentError(
        absl::StrCat("page_token is ", Quoted(request.page_token()),
                     "; give the next_page_token of the page before")));
  }
  if (status.ok()) status = CountQueued(store_, context, 1, kPageBytes);
  if (!status.ok()) return done(std::move(status));
  // With thousands of connections it takes too long for a transport's thread.
  pool_.Post([this, tenant = context.caller.tenant, after, &response,
              done = std::move(done)]() mutable {
    for (const auto& [key, count] : calls_.Stats()) {
      const auto& [method, code, whose] = key;
      if (whose != tenant) continue;
      const auto calls = static_cast<int64_t>(count);
      response.set_calls(response.calls() + calls);
      if (code != absl::StatusCode::kOk)
        response.set_failed_calls(response.failed_calls() + calls);
    }
    for (const auto& heap : store_.heaps) {
      response.add_device_ns(Nanoseconds(
          scheduler_.Stats(heap->index()).by_tenant[tenant].device_time));
    }
    for (auto& [id, usage] : ListConnections(store_, tenant, after)) {
      if (response.connections_size() == kPageSize) {
        response.set_next_page_token(
            absl::StrCat(response.connections(kPageSize - 1).id()));
        break;
      }
      usage.set_id(id);
      *response.add_connections() = std::move(usage);
    }
    done(absl::OkStatus());
  });
}

}  // namespace remul::server
