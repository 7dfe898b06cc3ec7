// GetServerInfo.

#include "common/status_macros.h"
#include "common/wire.h"
#include "server/core/field.h"
#include "server/service/decoder.h"
#include "server/service/service.h"

namespace remul::server {
namespace {

void DescribeDevice(const DeviceHeap& heap, const DeviceStats& stats,
                    v1::DeviceInfo& info) {
  const DeviceTraits& traits = heap.device().traits();
  info.set_kind(traits.kind);
  info.set_name(traits.name);
  info.set_library(traits.library);
  info.set_memory_bytes(heap.Size());

  info.set_plans_tuned(stats.plans_tuned);
  info.set_plans_waiting(stats.plans_waiting);
  for (const DType a : kAllDTypes) {
    for (const DType b : kAllDTypes) {
      for (const DType d : kAllDTypes) {
        if (!IsOffered({a, b, d})) continue;
        v1::GemmTypes& offered = *info.add_gemm_types();
        offered.set_a(ToWire(a));
        offered.set_b(ToWire(b));
        offered.set_d(ToWire(d));
        offered.set_widened(traits.is_host ? SizeOf(a) < 4
                                           : !traits.Takes(a, b));
      }
    }
  }
}

}  // namespace

absl::Status Service::GetServerInfo(const CallContext& context,
                                    const v1::GetServerInfoRequest& request,
                                    v1::GetServerInfoResponse& response) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  response.set_version(REMUL_VERSION);
  response.set_instance(instance_);
  {
    absl::MutexLock lock(&mutex_);
    response.set_socket_path(socket_path_);
  }
  const Tenant tenant = context.caller.tenant;
  const bool named = tenant >= Tenant::kFirstNamed;
  if (named) response.set_tenant(tenants_.NameOf(tenant));
  for (const auto& heap : store_.heaps) {
    v1::DeviceInfo& info = *response.add_devices();
    DescribeDevice(*heap, scheduler_.Stats(heap->index()), info);
    info.set_used_bytes(named ? heap->TensorBytes(tenant) : heap->Used());
    info.set_tensor_bytes(heap->TensorBytes(tenant));
    if (const auto quota = heap->TensorQuota(tenant))
      info.set_quota_bytes(*quota);
  }
  for (const char* feature :
       {"gemm", "copy", "gemm_backward", "top_k", "append", "streams", "local",
        "programs", "indexes", "execute_stream", "handles"})
    response.add_features(feature);
  response.add_features("usage");
  if (names_.has_folder()) response.add_features("data_dir");
  if (scheduler_.merges()) response.add_features("merge");
  if (store_.heaps[0]->device().traits().algorithms > 1)
    response.add_features("tuning");
  const Budget& budget = store_.budget;
  const auto used = [&](Budget::Account account) {
    return named ? budget.Used(account, tenant) : budget.Used(account);
  };
  response.set_pinned_bytes(used(store_.pinned));
  response.set_queued_bytes(used(store_.queued));

  v1::Limits& stated = *response.mutable_limits();
  stated.set_max_message_bytes(limits().message_bytes);
  stated.set_max_rank(limits().rank);
  stated.set_max_top_k(Shortlists::kMostEntries);
  stated.set_max_program_nodes(ProgramLimits::kNodes);
  stated.set_max_program_rows(ProgramLimits::kRows);
  stated.set_max_sequence_rows(ProgramLimits::kAttentionRows);
  stated.set_max_ops(limits().ops);
  stated.set_max_name_bytes(limits().name_bytes);
  stated.set_max_work_ms(limits().work.count());
  stated.set_lease_grace_ms(limits().lease_grace.count());
  stated.set_upload_idle_ms(limits().upload_idle.count());
  stated.set_max_pinned_bytes(budget.Limit(store_.pinned, tenant));
  stated.set_max_queued_bytes(budget.Limit(store_.queued, tenant));
  stated.set_max_tensors(limits().tensors);
  stated.set_max_regions(limits().regions);
  stated.set_max_leases(limits().leases);
  stated.set_max_connections(limits().connections);
  return absl::OkStatus();
}

}  // namespace remul::server
