#ifndef REMUL_SERVER_DAEMON_DEVICES_H_
#define REMUL_SERVER_DAEMON_DEVICES_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/backend/cuda_module.h"
#include "server/backend/device.h"

namespace remul::server {

using Devices = std::vector<std::unique_ptr<Device>>;

// Whether `spec` has the form that OpenDevices takes. An error names `where`.
absl::Status CheckDevices(const std::string& where, const std::string& spec);

// Opens what a value of --devices names: "auto", "cuda", or a list of "cpu" or
// of "cuda:N".
absl::StatusOr<Devices> OpenDevices(const std::string& spec,
                                    const CudaOptions& options);

// An error, with its cause, if "auto" gave the CPU on a host that has a GPU.
absl::Status CheckNoGpuIsLeftOut(const std::string& spec,
                                 const Devices& devices);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_DEVICES_H_
