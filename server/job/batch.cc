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

using Group = std::vector<const Product*>;

Product Joined(const Group& group) {
  if (group.size() == 1) return *group.front();
  const bool taller = absl::c_all_of(group, [&](const Product* part) {
    return ShareColumns(*group.front(), *part);
  });
  return Join(group, taller ? kRows : kBatch);
}

}  // namespace

void BatchProducts(Work& work, std::span<const int> levels,
                   const DeviceTraits& traits) {
  // The host has no launches to save.
  if (traits.is_host || work.outputs.size() < 2) return;
  std::vector<size_t> order(work.products.size());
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
    const Product& product = work.products[index];
    size_t& group = group_of[index] = groups.size();
    if (product.may_be_joined() && IsSmall(product.a) && IsSmall(product.d) &&
        traits.Takes(product.a.dtype, product.b.dtype)) {
      std::vector<size_t>& choices =
          open[{levels[index], product.d.size, product.k(),
                IsSmall(product.b) ? nullptr : product.b.data}];
      const auto alike = absl::c_find_if(choices, [&](size_t choice) {
        return AreAlike(*groups[choice].front(), product);
      });
      if (alike != choices.end()) {
        group = *alike;
      } else {
        if (choices.size() == kMostOpenGroups) choices.erase(choices.begin());
        choices.push_back(group);
      }
    }
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(&product);
  }
  if (groups.size() == work.products.size()) return;

  decltype(work.products) products;
  products.reserve(groups.size());
  for (const Group& group : groups) products.push_back(Joined(group));
  work.products = std::move(products);
  for (auto& [output, product] : work.outputs) {
    if (product) product = group_of[*product];
  }
}

}  // namespace remul::server
