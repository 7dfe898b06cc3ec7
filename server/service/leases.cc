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
    response.set_lease(store_.leases.Open(context.caller.tenant));
    return absl::OkStatus();
  }
  REMUL_RETURN_IF_ERROR(
      store_.leases.Resume(context.caller.tenant, request.lease()));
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
  pinning_.Post([this, &context, fd = std::move(fd), &request, &response,
                 done = std::move(done)]() mutable {
    done([&, fd = std::move(fd)]() -> absl::Status {
      REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
      REMUL_RETURN_IF_ERROR(context.caller.Check(Clock::now()));
      REMUL_ASSIGN_OR_RETURN(HostMemory region, store_.pinner.MapRegion(
                                                    context.caller.tenant, fd));
      REMUL_ASSIGN_OR_RETURN(
          *response.mutable_region(),
          store_.leases.Add(context.caller.tenant, *context.lease,
                            std::move(region)));
      return absl::OkStatus();
    }());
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
