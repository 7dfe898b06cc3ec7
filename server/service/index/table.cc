#include "server/service/index/table.h"

#include <array>
#include <cstddef>

#include "common/status_macros.h"

namespace remul::server {
namespace {

View PartOf(const std::shared_ptr<StoredTensor>& tensor, Range rows,
            Range cols) {
  const Layout& whole = tensor->layout();
  return {*Layout::Create(whole.dtype(), std::array{rows.size, cols.size},
                          whole.strides(),
                          rows.begin * whole.shape()[1] + cols.begin),
          {.tensor = tensor}};
}

}  // namespace

View Segment::Vectors(Range range, int64_t cols) const {
  return PartOf(vectors, range, {0, cols});
}

View Segment::Infos(Range range) const {
  return PartOf(infos, range, {0, sizeof(RowInfo) / sizeof(int64_t)});
}

View Segment::Removals(Range range) const {
  return PartOf(infos, range,
                {offsetof(RowInfo, removed) / sizeof(int64_t), 1});
}

std::vector<RowRun> RunsOver(std::span<const RowPlace> places, int64_t gap) {
  std::vector<RowRun> runs;
  for (const auto& [segment, row] : places) {
    if (runs.empty() || runs.back().segment != segment ||
        row > runs.back().rows.end() + gap)
      runs.push_back({segment, {row, 0}});
    runs.back().rows.size = row + 1 - runs.back().rows.begin;
  }
  return runs;
}

absl::StatusOr<std::shared_ptr<const StoredIndex>> NewIndex(
    const IndexFormat& format, Store& store, Tenant tenant) {
  auto index = std::make_shared<StoredIndex>(
      StoredIndex{.format = format, .table = std::make_shared<IndexTable>()});
  REMUL_ASSIGN_OR_RETURN(index->table->counted,
                         store.budget.Reserve(store.tensor_count, tenant, 1));
  return index;
}

}  // namespace remul::server
