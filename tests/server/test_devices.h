#ifndef REMUL_TESTS_SERVER_TEST_DEVICES_H_
#define REMUL_TESTS_SERVER_TEST_DEVICES_H_

#include <memory>
#include <ostream>

#include "absl/status/statusor.h"
#include "server/backend/device.h"

namespace remul::server {

// kLimited is a fake that lacks all the GpuFeatures. kCuda does without those
// that $REMULD_CUDA_WITHOUT names.
enum class DeviceKind : uint8_t { kCpu, kFake, kLimited, kCuda };

// "Cpu", "Fake", "Limited" or "Cuda", for the names of tests.
const char* KindName(DeviceKind kind);

// With `tiny_steps` it claims to be so slow that every product of more than a
// few dozen rows is cut along every axis.
absl::StatusOr<std::unique_ptr<Device>> OpenTestDevice(DeviceKind kind,
                                                       bool tiny_steps = false);

// For SetUp: skips the test if `kind` needs a GPU and there is none, or fails
// it if $REMUL_REQUIRE_GPU is set.
void RequireDevice(DeviceKind kind);

}  // namespace remul::server

#endif  // REMUL_TESTS_SERVER_TEST_DEVICES_H_
