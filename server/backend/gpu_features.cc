#include "server/backend/gpu_features.h"

#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace remul::server {
namespace {

constexpr std::pair<const char*, bool GpuFeatures::*> kNames[] = {
    {"host-pointers", &GpuFeatures::host_pointers},
    {"memory-pools", &GpuFeatures::memory_pools},
    {"virtual-memory", &GpuFeatures::virtual_memory},
    {"epilogues", &GpuFeatures::epilogues},
    {"fp8", &GpuFeatures::fp8},
};

}  // namespace

std::optional<GpuFeatures> GpuFeatures::Parse(std::string_view list) {
  GpuFeatures features;
  for (const absl::string_view part :
       absl::StrSplit(std::string(list), ',', absl::SkipWhitespace())) {
    const std::string word =
        absl::AsciiStrToLower(absl::StripAsciiWhitespace(part));
    bool known = false;
    for (const auto& [name, member] : kNames) {
      if (word == name || word == "all") known = features.*member = true;
    }
    if (!known) return std::nullopt;
  }
  return features;
}

std::string GpuFeatures::ToString() const {
  std::vector<std::string> names;
  for (const auto& [name, member] : kNames) {
    if (this->*member) names.emplace_back(name);
  }
  return absl::StrJoin(names, ",");
}

GpuFeatures& GpuFeatures::operator|=(const GpuFeatures& other) {
  for (const auto& [name, member] : kNames) this->*member |= other.*member;
  return *this;
}

}  // namespace remul::server
