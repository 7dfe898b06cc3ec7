// A row's list is a heap, with its worst entry first.

#include <Eigen/Core>
#include <algorithm>

#include "server/backend/cpu/kernels.h"
#include "server/backend/shortlist_entry.h"

namespace remul::server {
namespace {

constexpr auto kBeats = [](const auto& x, const auto& y) { return x.Beats(y); };

template <typename T>
T* RowOf(const MatrixBatch& matrices, int64_t batch, int64_t row) {
  return reinterpret_cast<T*>(matrices.data) + batch * matrices.stride[kBatch] +
         row * matrices.stride[kRows];
}

template <typename T>
void SelectRow(const Selection& selection, int64_t batch, int64_t row) {
  const T* scores = RowOf<T>(selection.scores, batch, row);
  const int64_t cols = selection.scores.size[kCols];
  const int64_t stride = selection.scores.stride[kCols];
  const std::span heap(EntriesOf<T>(selection.lists, batch, row),
                       selection.lists.k);
  if (selection.first_index == 0)
    std::fill(heap.begin(), heap.end(), ShortlistEntry<T>::Filler());
  Widened<T> worst = Widen(heap.front().score());
  for (int64_t col = 0; col < cols; ++col) {
    const T score = scores[col * stride];
    if (Widen(score) < worst) continue;
    const ShortlistEntry<T> entry{ToBits(score), selection.first_index + col};
    if (!entry.Beats(heap.front())) continue;
    std::pop_heap(heap.begin(), heap.end(), kBeats);
    heap.back() = entry;
    std::push_heap(heap.begin(), heap.end(), kBeats);
    worst = Widen(heap.front().score());
  }
}

template <typename T>
void RankRow(const Ranking& ranking, int64_t batch, int64_t row) {
  const int k = ranking.lists.k;
  std::array<ShortlistEntry<T>, Shortlists::kMostEntries> sorted;
  std::copy_n(EntriesOf<T>(ranking.lists, batch, row), k, sorted.begin());
  std::sort_heap(sorted.begin(), sorted.begin() + k, kBeats);
  T* values = RowOf<T>(ranking.values, batch, row);
  auto* indices = RowOf<int64_t>(ranking.indices, batch, row);
  for (int i = 0; i < k; ++i) {
    values[i * ranking.values.stride[kCols]] = sorted[i].score();
    indices[i * ranking.indices.stride[kCols]] = sorted[i].index;
  }
}

// Calls `visit` with a value of the matrices' type, and each batch and row.
template <typename Visit>
void ForEachRow(const MatrixBatch& matrices, Visit visit) {
  WithScoreType<Eigen::half, Eigen::bfloat16>(matrices.dtype, [&](auto type) {
    for (int64_t batch = 0; batch < matrices.size[kBatch]; ++batch) {
      for (int64_t row = 0; row < matrices.size[kRows]; ++row)
        visit(type, batch, row);
    }
  });
}

}  // namespace

void HostSelect(const Selection& selection) {
  ForEachRow(selection.scores, [&]<typename T>(T, int64_t batch, int64_t row) {
    SelectRow<T>(selection, batch, row);
  });
}

void HostRank(const Ranking& ranking) {
  ForEachRow(ranking.values, [&]<typename T>(T, int64_t batch, int64_t row) {
    RankRow<T>(ranking, batch, row);
  });
}

}  // namespace remul::server
