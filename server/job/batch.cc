#include "server/job/batch.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "server/backend/product_group.h"
#include "server/core/limits.h"
#include "server/job/group.h"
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

// Whether joining alike products would take longer to gather their stored
// matrices than it saves in launches.
bool GathersTooMuch(const Group& alike, const DeviceTraits& traits) {
  const MatrixBatch& b = std::get<Matmul>(*alike.front()).inputs.b;
  const auto bytes =
      static_cast<double>(b.elements() * SizeOf(b.dtype) * std::ssize(alike));
  return b.space == Space::kDevice &&
         b.data != std::get<Matmul>(*alike.back()).inputs.b.data &&
         2 * bytes / traits.memory_bytes_per_second > traits.launch_seconds;
}

// For each set of alike products that is better in a MatmulGroup, the first set
// that is in it too.
std::vector<std::optional<size_t>> ChooseLeaders(
    const std::vector<Group>& sets, absl::FunctionRef<int(const Op*)> level_of,
    const DeviceTraits& traits, int64_t scratch_bytes) {
  using Key = std::tuple<int, DType, DType, double, Activation>;
  absl::flat_hash_map<Key, std::vector<size_t>> candidates;
  const auto first_of = [&](size_t set) {
    return std::get_if<Matmul>(sets[set].front());
  };
  for (size_t set = 0; set < sets.size(); ++set) {
    const Matmul* product = first_of(set);
    if (product == nullptr || !SuitsGroup(*product, traits, scratch_bytes))
      continue;
    const auto count = std::ssize(sets[set]);
    const bool fills_a_launch =
        count >= ProductGroup::kMostProducts ||
        static_cast<double>(count) * SecondsInGroup(*product, traits) >
            4 * traits.launch_seconds;
    if (fills_a_launch && !GathersTooMuch(sets[set], traits)) continue;
    const MatmulInputs& inputs = product->inputs;
    candidates[{level_of(sets[set].front()), inputs.a.dtype, inputs.result_type,
                inputs.alpha.real(), inputs.options.activation}]
        .push_back(set);
  }

  std::vector<std::optional<size_t>> leaders(sets.size());
  for (auto& [key, members] : candidates) {
    // In launches, of which a set takes one or more.
    double saved = -1;
    for (const size_t set : members) {
      saved += GathersTooMuch(sets[set], traits)
                   ? static_cast<double>(sets[set].size())
                   : 1;
    }
    std::erase_if(members, [&](size_t set) {
      return LeastGroupSeconds(*first_of(set)) > saved * traits.launch_seconds;
    });
    if (members.size() == 1 && !GathersTooMuch(sets[members[0]], traits))
      continue;
    for (const size_t set : members) leaders[set] = members.front();
  }
  return leaders;
}

}  // namespace

void BatchProducts(Work& work, std::span<const int> levels,
                   const DeviceTraits& traits, int64_t scratch_bytes) {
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
  const std::vector<std::optional<size_t>> leaders = ChooseLeaders(
      groups, [&](const Op* op) { return levels[op - work.ops.data()]; },
      traits, scratch_bytes);
  if (groups.size() == work.ops.size() &&
      absl::c_none_of(leaders, [](auto leader) { return leader.has_value(); }))
    return;

  decltype(work.ops) ops;
  std::vector<size_t> op_of(groups.size(), 0);
  for (size_t i = 0; i < groups.size(); ++i) {
    const std::optional<size_t> leader = leaders[i];
    op_of[i] = leader.value_or(i) == i ? ops.size() : op_of[leader.value_or(i)];
    if (!leader) {
      ops.push_back(Joined(groups[i]));
      continue;
    }
    if (leader == i) ops.emplace_back(MatmulGroup());
    for (const Op* op : groups[i]) {
      std::get<MatmulGroup>(ops[op_of[i]])
          .products.push_back(std::get<Matmul>(*op));
    }
  }
  work.ops = std::move(ops);
  for (auto& [output, op] : work.outputs) {
    if (op) op = op_of[group_of[*op]];
  }
}

}  // namespace remul::server
