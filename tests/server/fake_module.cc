// Preloaded into remuld, this takes the CUDA module's place. Its one GPU is a
// FakeDevice whose Faults are the bytes of the file $REMUL_FAULTS. With
// $REMUL_CORES, remuld may run on that many, which with its cgroup's quota
// decides whether it polls. With $REMUL_SLOW_F32, even small products are worth
// emulating. $REMUL_STEP_SECONDS sets the length of its steps.

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>

#include <cstdlib>
#include <string>

#include "common/mapping.h"
#include "common/status_macros.h"
#include "server/backend/cuda_module.h"
#include "tests/server/fake_device.h"

namespace remul::server {
namespace {

class FakeModule final : public CudaModule {
 public:
  std::string DescribeDriver() override { return "none"; }
  absl::StatusOr<int> CountDevices() override { return 1; }

  absl::StatusOr<std::unique_ptr<Device>> Open(
      int /*ordinal*/, const CudaOptions& options) override {
    const char* path = std::getenv("REMUL_FAULTS");
    if (path == nullptr)
      return absl::FailedPreconditionError("REMUL_FAULTS is not set");
    const UniqueFd file(open(path, O_RDWR | O_CLOEXEC));
    if (!faults_) {
      REMUL_ASSIGN_OR_RETURN(
          faults_, Mapping::Shared(file.get(), sizeof(FakeDevice::Faults)));
    }
    std::unique_ptr<Device> device = FakeDevice::OpenWithout(
        options.without,
        reinterpret_cast<FakeDevice::Faults*>(faults_->data()));
    if (std::getenv("REMUL_SLOW_F32") != nullptr)
      device->mutable_traits().f32_flops = 50e9;
    if (const char* seconds = std::getenv("REMUL_STEP_SECONDS"))
      device->mutable_traits().step_seconds = std::stod(seconds);
    return device;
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

extern "C" int sched_getaffinity(pid_t /*pid*/, size_t size, cpu_set_t* set) {
  const char* cores = std::getenv("REMUL_CORES");
  if (cores == nullptr)
    return pthread_getaffinity_np(pthread_self(), size, set);
  CPU_ZERO_S(size, set);
  for (int core = 0; core < std::stoi(cores); ++core)
    CPU_SET_S(core, size, set);
  return 0;
}
