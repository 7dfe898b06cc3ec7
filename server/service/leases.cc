// The calls about leases and regions.

#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/service/decoder.h"
#include "server/service/service.h"

namespace remul::server {

absl::Status Service::OpenLease(const CallContext& context,
                                const v1::OpenLeaseRequest& request,
                                v1::OpenLeaseResponse& response) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  if (request.lease().empty()) {
    REMUL_ASSIGN_OR_RETURN(
        Budget::Reservation counted,
        store_.budget.Reserve(store_.lease_count, context.caller.tenant, 1));
    response.set_lease(store_.leases.Open(context.caller, std::move(counted)));
    return absl::OkStatus();
  }
  REMUL_RETURN_IF_ERROR(store_.leases.Resume(context.caller, request.lease()));
  response.set_lease(request.lease());
  return absl::OkStatus();
}

void Service::DetachLease(const std::string& lease) {
  store_.leases.Detach(lease, Clock::now());
}

absl::Status Service::CloseLease(const CallContext& context,
                                 const v1::CloseLeaseRequest& request,
                                 v1::CloseLeaseResponse& /*response*/) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  return store_.leases.Close(context.caller.tenant, request.lease());
}

void Service::RegisterRegion(const CallContext& context, UniqueFd fd,
                             const v1::RegisterRegionRequest& request,
                             v1::RegisterRegionResponse& response, Done done) {
  const Tenant tenant = context.caller.tenant;
  auto descriptor = store_.budget.Reserve(store_.descriptor_count, tenant, 1,
                                          context.caller.connection);
  if (!descriptor.ok()) return done(descriptor.status());
  auto pin = [this, tenant, &context, &request,
              &response](const UniqueFd& owned) -> absl::Status {
    REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
    REMUL_RETURN_IF_ERROR(context.caller.Check(Clock::now()));
    REMUL_ASSIGN_OR_RETURN(
        Budget::Reservation counted,
        store_.budget.Reserve(store_.region_count, tenant, 1));
    REMUL_ASSIGN_OR_RETURN(HostMemory region,
                           store_.pinner.MapRegion(tenant, owned));
    REMUL_ASSIGN_OR_RETURN(
        *response.mutable_region(),
        store_.leases.Add(tenant, *context.lease, std::move(region),
                          std::move(counted)));
    return absl::OkStatus();
  };
  pinning_.Post([pin, fd = std::move(fd), descriptor = *std::move(descriptor),
                 done = std::move(done)]() mutable {
    // The descriptor is closed by the time that the caller hears.
    absl::Status status = pin(fd);
    fd = {};
    descriptor = {};
    done(std::move(status));
  });
}

absl::Status Service::ReleaseRegion(const CallContext& context,
                                    const v1::ReleaseRegionRequest& request,
                                    v1::ReleaseRegionResponse& /*response*/) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  return store_.leases
      .Remove<HostMemory>(context.caller.tenant, request.region())
      .status();
}

}  // namespace remul::server
