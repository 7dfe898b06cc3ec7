#include "server/job/batch.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "server/core/limits.h"
#include "server/job/join.h"

namespace remul::server {
namespace {

// Gathering a larger matrix takes longer than the launch that it saves.
constexpr int64_t kMostGatheredBytes = 8 * kMiB;
// Bounds the search among products of one shape that differ otherwise.
constexpr size_t kMostOpenGroups = 8;

bool IsSmall(const MatrixBatch& matrices) {
  return matrices.elements() * SizeOf(matrices.dtype) <= kMostGatheredBytes;
}

std::optional<Joinable> AsJoinable(const Op& op) {
  if (const auto* matmul = std::get_if<Matmul>(&op))
    return Joinable::Of(*matmul);
  if (const auto* top_k = std::get_if<TopK>(&op)) return Joinable::Of(*top_k);
  return std::nullopt;
}

bool IsWorthJoining(const MatmulInputs& inputs, const DeviceTraits& traits) {
  return IsSmall(inputs.a) &&
         inputs.elements() * SizeOf(inputs.result_type) <= kMostGatheredBytes &&
         traits.Takes(inputs.a.dtype, inputs.b.dtype);
}

using Group = std::vector<const Op*>;

template <typename Kind>
Kind JoinedAs(const Group& group) {
  std::vector<const Kind*> parts;
  for (const Op* op : group) parts.push_back(&std::get<Kind>(*op));
  const Joinable first = *Joinable::Of(*parts.front());
  const bool taller = absl::c_all_of(parts, [&](const Kind* part) {
    return ShareColumns(first, *Joinable::Of(*part));
  });
  return Join(parts, taller ? kRows : kBatch);
}

Op Joined(const Group& group) {
  if (group.size() == 1) return *group.front();
  if (std::holds_alternative<TopK>(*group.front()))
    return JoinedAs<TopK>(group);
  return JoinedAs<Matmul>(group);
}

}  // namespace

void BatchProducts(Work& work, std::span<const int> levels,
                   const DeviceTraits& traits) {
  // The host has no launches to save.
  if (traits.is_host || work.outputs.size() < 2) return;
  std::vector<size_t> order(work.ops.size());
  std::iota(order.begin(), order.end(), 0);
  absl::c_sort(order, [&](size_t x, size_t y) {
    return std::pair(levels[x], x) < std::pair(levels[y], y);
  });

  std::vector<Group> groups;
  std::vector<size_t> group_of(order.size());
  // The level, the sizes, and a b that is too large to gather.
  using Key =
      std::tuple<int, std::array<int64_t, 3>, int64_t, const std::byte*>;
  absl::flat_hash_map<Key, std::vector<size_t>> open;
  for (const size_t index : order) {
    const Op& op = work.ops[index];
    size_t& group = group_of[index] = groups.size();
    const std::optional<Joinable> product = AsJoinable(op);
    if (product && IsWorthJoining(*product->inputs, traits)) {
      const MatmulInputs& inputs = *product->inputs;
      std::vector<size_t>& choices =
          open[{levels[index], inputs.size(), inputs.k(),
                IsSmall(inputs.b) ? nullptr : inputs.b.data}];
      const auto alike = absl::c_find_if(choices, [&](size_t choice) {
        return AreAlike(*AsJoinable(*groups[choice].front()), *product);
      });
      if (alike != choices.end()) {
        group = *alike;
      } else {
        if (choices.size() == kMostOpenGroups) choices.erase(choices.begin());
        choices.push_back(group);
      }
    }
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(&op);
  }
  if (groups.size() == work.ops.size()) return;

  decltype(work.ops) ops;
  ops.reserve(groups.size());
  for (const Group& group : groups) ops.push_back(Joined(group));
  work.ops = std::move(ops);
  for (auto& [output, op] : work.outputs) {
    if (op) op = group_of[*op];
  }
}

}  // namespace remul::server
