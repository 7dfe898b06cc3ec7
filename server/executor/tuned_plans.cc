#include "server/executor/tuned_plans.h"

#include "absl/strings/str_format.h"

namespace remul::server {
namespace {

constexpr size_t kMostShapes = 16384;

std::string ToText(const GemmShape::Matrix& matrix) {
  return absl::StrFormat("%s%d/%d",
                         matrix.conjugate      ? "C"
                         : matrix.column_major ? "T"
                                               : "N",
                         matrix.leading, matrix.batch_stride);
}

// Plan cache files hold these texts, so each must keep its meaning.
std::string ToText(const GemmShape& shape) {
  constexpr const char* kActivations[] = {"", " relu", " gelu", " silu"};
  return absl::StrFormat(
      "%s %s %s %dx%dx%dx%d %s %s %s%s%s%s%s", DTypeName(shape.types.a),
      DTypeName(shape.types.b), DTypeName(shape.types.d), shape.batch, shape.m,
      shape.n, shape.k, ToText(shape.a), ToText(shape.b), ToText(shape.d),
      shape.tf32 ? " tf32" : "", shape.bias ? " bias" : "",
      kActivations[static_cast<int>(shape.activation)],
      shape.alignment < 16 ? absl::StrFormat(" align%d", shape.alignment) : "");
}

}  // namespace

std::string FamilyOf(const DeviceTraits& traits) {
  return absl::StrFormat("%s; %s; workspace %d; %d candidates", traits.name,
                         traits.library, traits.workspace_bytes,
                         traits.algorithms);
}

uint32_t FamilyNumberOf(const DeviceTraits& traits) {
  // FNV-1a, since a token must outlast the process and the build.
  uint32_t hash = 2166136261;
  for (const char letter : FamilyOf(traits))
    hash = (hash ^ static_cast<uint8_t>(letter)) * 16777619;
  return hash;
}

std::optional<int> TunedPlans::Find(const DeviceTraits& traits,
                                    const GemmShape& shape) const {
  absl::MutexLock lock(&mutex_);
  const auto family = table_.find(FamilyOf(traits));
  if (family == table_.end()) return std::nullopt;
  const auto found = family->second.find(ToText(shape));
  if (found == family->second.end()) return std::nullopt;
  return found->second;
}

void TunedPlans::Add(const DeviceTraits& traits, const GemmShape& shape,
                     int algorithm) {
  absl::MutexLock lock(&mutex_);
  auto& shapes = table_[FamilyOf(traits)];
  if (shapes.size() >= kMostShapes) return;
  shapes[ToText(shape)] = algorithm;
  ++changes_;
}

int64_t TunedPlans::Count(const DeviceTraits& traits) const {
  absl::MutexLock lock(&mutex_);
  const auto family = table_.find(FamilyOf(traits));
  return family == table_.end() ? 0 : std::ssize(family->second);
}

TunedPlans::Table TunedPlans::Copy() const {
  absl::MutexLock lock(&mutex_);
  return table_;
}

}  // namespace remul::server
