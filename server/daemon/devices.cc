#include "server/daemon/devices.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "server/backend/cpu/blas_buffers.h"
#include "server/backend/cpu/blas_threads.h"
#include "server/backend/cpu/cpu_device.h"
#include "server/core/field.h"
#include "spdlog/spdlog.h"

namespace remul::server {
namespace {

absl::StatusOr<Devices> OpenCpus(int count) {
  // Each device has two threads that multiply.
  REMUL_RETURN_IF_ERROR(ReserveBlasBuffers(2 * count));
  LimitBlasThreads();
  Devices devices;
  for (int i = 0; i < count; ++i) devices.push_back(OpenCpuDevice(count));
  return devices;
}

absl::StatusOr<int> CountGpus() {
  REMUL_ASSIGN_OR_RETURN(CudaModule * cuda, CudaModule::Load());
  return cuda->CountDevices();
}

// Whether one is on the PCI bus, with or without a driver.
bool HasNvidiaCard() {
  const auto word = [](const std::filesystem::path& file) {
    std::string text;
    std::ifstream(file) >> text;
    return text;
  };
  std::error_code no_bus;
  return std::ranges::any_of(
      std::filesystem::directory_iterator("/sys/bus/pci/devices", no_bus),
      [&](const std::filesystem::path& card) {
        return word(card / "vendor") == "0x10de" &&
               word(card / "class").starts_with("0x03");
      });
}

// No ordinals means all of them.
absl::StatusOr<Devices> OpenGpus(std::vector<int> ordinals,
                                 const CudaOptions& options) {
  REMUL_ASSIGN_OR_RETURN(CudaModule * cuda, CudaModule::Load());
  REMUL_ASSIGN_OR_RETURN(const int count, cuda->CountDevices());
  if (ordinals.empty()) {
    ordinals.resize(count);
    std::iota(ordinals.begin(), ordinals.end(), 0);
  }
  Devices devices;
  for (const int ordinal : ordinals) {
    if (ordinal < 0 || ordinal >= count) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--devices names cuda:%d, but the GPUs are 0 to %d",
                          ordinal, count - 1));
    }
    REMUL_ASSIGN_OR_RETURN(devices.emplace_back(),
                           cuda->Open(ordinal, options));
  }
  return devices;
}

std::vector<std::string> NamesIn(const std::string& spec) {
  std::vector<std::string> names =
      absl::StrSplit(absl::AsciiStrToLower(spec), ',');
  for (std::string& name : names) absl::StripAsciiWhitespace(&name);
  return names;
}

// Nothing unless each is "cuda:N".
std::optional<std::vector<int>> Ordinals(
    const std::vector<std::string>& names) {
  std::vector<int> ordinals;
  for (absl::string_view name : names) {
    if (!absl::ConsumePrefix(&name, "cuda:") ||
        !absl::SimpleAtoi(name, &ordinals.emplace_back()))
      return std::nullopt;
  }
  return ordinals;
}

}  // namespace

absl::Status CheckDevices(const std::string& where, const std::string& spec) {
  const std::vector<std::string> names = NamesIn(spec);
  if ((names.size() == 1 && (names[0] == "auto" || names[0] == "cuda")) ||
      absl::c_count(names, "cpu") == std::ssize(names) || Ordinals(names))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is %s; give auto, cpu, cuda, or a list of one kind "
                      "such as cuda:0,cuda:1",
                      where, Quoted(spec)));
}

absl::Status CheckNoGpuIsLeftOut(const std::string& spec,
                                 const Devices& devices) {
  if (NamesIn(spec)[0] != "auto" || !devices[0]->traits().is_host ||
      !HasNvidiaCard())
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "this host has an NVIDIA GPU, but ", CountGpus().status().message(),
      "; to do without it, give --devices cpu"));
}

absl::StatusOr<Devices> OpenDevices(const std::string& spec,
                                    const CudaOptions& options) {
  REMUL_RETURN_IF_ERROR(CheckDevices("--devices", spec));
  const std::vector<std::string> names = NamesIn(spec);
  if (names.size() == 1 && names[0] == "auto") {
    const absl::Status gpus = CountGpus().status();
    if (gpus.ok()) return OpenGpus({}, options);
    spdlog::warn("multiplying on the CPU, because {}",
                 std::string(gpus.message()));
    return OpenCpus(1);
  }
  if (names.size() == 1 && names[0] == "cuda") return OpenGpus({}, options);
  if (absl::c_count(names, "cpu") == std::ssize(names))
    return OpenCpus(static_cast<int>(names.size()));
  return OpenGpus(*Ordinals(names), options);
}

}  // namespace remul::server
