// The calls that look at stored tensors or drop them.

#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/service/decoder.h"
#include "server/service/list_page.h"
#include "server/service/output_store.h"
#include "server/service/service.h"

namespace remul::server {
namespace {

// With the longest names, a page still fits a packet of the local lane.
constexpr size_t kPageSize = 100;

}  // namespace

absl::Status Service::StatTensor(const CallContext& context,
                                 const v1::StatTensorRequest& request,
                                 v1::StatTensorResponse& response) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  const Tenant tenant = context.caller.tenant;
  REMUL_ASSIGN_OR_RETURN(
      const NameEntry found,
      In("tensor", Decoder(store_, tenant).Resolve(request.tensor())));
  v1::TensorInfo& info = *response.mutable_tensor();
  Describe(found, info);
  info.set_handle(request.tensor().handle());
  if (request.hold()) {
    REMUL_ASSIGN_OR_RETURN(
        Budget::Reservation counted,
        store_.budget.Reserve(store_.tensor_count, tenant, 1));
    REMUL_ASSIGN_OR_RETURN(
        *info.mutable_handle(),
        store_.leases.Add(tenant, context.Lease(request.lease()), found.tensor,
                          std::move(counted), request.handle(), /*held=*/true));
  }
  return absl::OkStatus();
}

absl::Status Service::ListTensors(const CallContext& context,
                                  const v1::ListTensorsRequest& request,
                                  v1::ListTensorsResponse& response) {
  REMUL_ASSIGN_OR_RETURN(
      const std::vector<NameEntry> page,
      ListPage(store_, context, request, NameKind::kTensor, kPageSize,
               static_cast<int64_t>(kPageSize) * limits().name_bytes,
               response));
  for (const NameEntry& entry : page) Describe(entry, *response.add_tensors());
  return absl::OkStatus();
}

void Service::DeleteTensor(const CallContext& context,
                           const v1::DeleteTensorRequest& request,
                           v1::DeleteTensorResponse& /*response*/, Done done) {
  ThreadPool* const pool =
      request.tensor().has_name() ? names_.PoolFor(0) : nullptr;
  if (pool == nullptr) return done(Delete(context, request));
  if (absl::Status counted = CountQueued(store_, context, 1, 0); !counted.ok())
    return done(std::move(counted));
  pool->Post([this, &context, &request, done = std::move(done)]() mutable {
    done(Delete(context, request));
  });
}

absl::Status Service::Delete(const CallContext& context,
                             const v1::DeleteTensorRequest& request) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  const Tenant tenant = context.caller.tenant;
  if (!request.handles().empty()) {
    if (request.has_tensor())
      return absl::InvalidArgumentError(
          "handles leave no room for tensor; give one of the two");
    for (const std::string& handle : request.handles())
      store_.leases.Remove<std::shared_ptr<StoredTensor>>(tenant, handle)
          .IgnoreError();
    return absl::OkStatus();
  }
  const v1::StoredTensor& key = request.tensor();
  if (key.has_name() && !key.has_if_layout()) {
    REMUL_RETURN_IF_ERROR(In("tensor", CheckKnown(key)));
    return In("tensor",
              names_.Remove(context.caller, key.name(), key.if_generation()));
  }
  REMUL_ASSIGN_OR_RETURN(const NameEntry found,
                         In("tensor", Decoder(store_, tenant).Resolve(key)));
  if (key.has_handle())
    return In("tensor",
              store_.leases
                  .Remove<std::shared_ptr<StoredTensor>>(tenant, key.handle())
                  .status());

  return In("tensor",
            names_.Remove(context.caller, key.name(), found.generation));
}

}  // namespace remul::server
