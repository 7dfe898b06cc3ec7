#include "tests/fuzz/rig.h"

#include <cstdio>
#include <cstdlib>
#include <thread>

#include "absl/strings/str_replace.h"
#include "common/mapping.h"
#include "server/backend/cpu/cpu_device.h"

namespace remul::server {

void Require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "not true: %s\n", what);
  std::abort();
}

FuzzRig& FuzzRig::Get() {
  static auto* const kRig = new FuzzRig;
  return *kRig;
}

FuzzRig::FuzzRig()
    : devices{OpenCpuDevice(2), OpenCpuDevice(2)},
      store(Store::Create(devices, {.device_bytes = 2 * kMiB,
                                    .pinned_bytes = 96 * kMiB,
                                    .queued_bytes = 2 * kMiB,
                                    .work = std::chrono::milliseconds(2)})
                .value()),
      scheduler(*store, {}),
      service(*store, scheduler),
      memfd(CreateSealedMemfd(kRegionBytes).value()) {}

std::string FuzzRig::WithRegion(std::string input, const std::string& handle) {
  Require(handle.size() == 32, "a handle is as long as its placeholder");
  absl::StrReplaceAll({{std::string(32, 'R'), handle}}, &input);
  return input;
}

void FuzzRig::Reset() {
  const Time limit = Clock::now() + std::chrono::seconds(20);
  const CallContext context{.max_response_bytes = kMiB};
  while (true) {
    v1::ListTensorsResponse listed;
    Require(service.ListTensors(context, {}, listed).ok(), "names are listed");
    v1::ListProgramsResponse programs;
    Require(service.ListPrograms(context, {}, programs).ok(),
            "programs are listed");
    v1::ListIndexesResponse indexes;
    Require(service.ListIndexes(context, {}, indexes).ok(),
            "indexes are listed");
    const auto drop = [&](const auto& named) {
      v1::DeleteTensorRequest request;
      v1::DeleteTensorResponse response;
      request.mutable_tensor()->set_name(named.name());
      // It may have expired meanwhile.
      service.DeleteTensor(context, request, response,
                           [](const absl::Status&) {});
    };
    for (const v1::TensorInfo& tensor : listed.tensors()) drop(tensor);
    for (const v1::ProgramInfo& program : programs.programs()) drop(program);
    for (const v1::IndexInfo& index : indexes.indexes()) drop(index);
    context.queued = {};  // It counts the list.
    int64_t held = 0;
    for (Budget::Use& use : store->budget.Stats())
      held += use.by_tenant[Tenant::kDefault];
    if (held == 0) return;
    Require(Clock::now() < limit, "every budget comes back");
    std::this_thread::yield();
  }
}

}  // namespace remul::server
