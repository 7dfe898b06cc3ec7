// Preloaded into remuld, this takes the CUDA module's place. Its one GPU is a
// FakeDevice whose Faults are the bytes of the file $REMUL_FAULTS.

#include <fcntl.h>

#include <cstdlib>

#include "common/mapping.h"
#include "common/status_macros.h"
#include "server/backend/cuda_module.h"
#include "tests/server/fake_device.h"

namespace remul::server {
namespace {

class FakeModule final : public CudaModule {
 public:
  absl::StatusOr<int> CountDevices() override { return 1; }

  absl::StatusOr<std::unique_ptr<Device>> Open(
      int /*ordinal*/, const CudaOptions& /*options*/) override {
    const char* path = std::getenv("REMUL_FAULTS");
    if (path == nullptr)
      return absl::FailedPreconditionError("REMUL_FAULTS is not set");
    const UniqueFd file(open(path, O_RDWR | O_CLOEXEC));
    REMUL_ASSIGN_OR_RETURN(
        faults_, Mapping::Shared(file.get(), sizeof(FakeDevice::Faults)));
    return std::make_unique<FakeDevice>(
        reinterpret_cast<FakeDevice::Faults*>(faults_->data()));
  }

 private:
  std::optional<Mapping> faults_;
};

}  // namespace

CudaModule* RemulCudaModule() {
  static FakeModule module;
  return &module;
}

}  // namespace remul::server
