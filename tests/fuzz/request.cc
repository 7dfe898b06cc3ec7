// Fuzzes the decoding, checking and running of an ExecuteRequest.

#include <unistd.h>

#include <future>

#include "tests/fuzz/rig.h"

namespace remul::server {
namespace {

template <typename Start>
absl::Status Await(Start start) {
  std::promise<absl::Status> promise;
  std::future<absl::Status> answer = promise.get_future();
  start([promise = std::move(promise)](absl::Status status) mutable {
    promise.set_value(std::move(status));
  });
  return answer.get();
}

void Fuzz(FuzzRig& rig, const std::string& input) {
  const std::string lease = rig.store->leases.Open({});
  const CallContext context{.lease = &lease, .max_response_bytes = kMiB};
  const v1::RegisterRegionRequest empty;
  v1::RegisterRegionResponse registered;
  Require(Await([&](Done done) {
            rig.service.RegisterRegion(context, UniqueFd(dup(rig.memfd.get())),
                                       empty, registered, std::move(done));
          }).ok(),
          "a region is registered");
  const std::string bytes = FuzzRig::WithRegion(input, registered.region());
  // The second time it finds what it stored, or is a known request.
  for (int time = 0; time < 2; ++time) {
    google::protobuf::Arena arena;
    auto& response = *v1::ExecuteResponse::default_instance().New(&arena);
    const absl::Status status = Await([&](Done done) {
      rig.service.ExecuteSerialized(context, bytes, response, std::move(done));
    });
    Require(!absl::IsInternal(status) && !absl::IsUnavailable(status),
            "no request makes the device fail");
    if (!status.ok()) break;
  }
  Require(rig.store->leases.Close(Tenant::kDefault, lease).ok(),
          "the lease ends");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Fuzz(FuzzRig::Get(), std::string(data, data + size));
  FuzzRig::Get().Reset();
  return 0;
}

}  // namespace remul::server
