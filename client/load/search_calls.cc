#include "client/load/search_calls.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <span>
#include <utility>

#include "common/status_macros.h"

namespace remul::load {
namespace {

// For sums in f32, as a share of the vectors' lengths.
constexpr double kTolerance = 1e-4;
// How many rows of each result are fetched and scored again.
constexpr int64_t kRescored = 16;

struct Score {
  double value;
  double tolerance;
};

Score ScoreOf(Metric metric, std::span<const float> query, const float* row) {
  double dot = 0;
  double query_square = 0;
  double row_square = 0;
  for (size_t i = 0; i < query.size(); ++i) {
    dot += double{query[i]} * row[i];
    query_square += double{query[i]} * query[i];
    row_square += double{row[i]} * row[i];
  }
  const double lengths = std::sqrt(query_square * row_square);
  if (metric == Metric::kCosine) return {dot / lengths, kTolerance};
  if (metric == Metric::kDot) return {dot, kTolerance * lengths};
  return {query_square + row_square - 2 * dot,
          kTolerance * (query_square + row_square)};
}

class SearchCalls final : public Calls {
 public:
  // Each array has a matrix for each input, or for each result.
  SearchCalls(const Work& work, Counts counts, RemoteIndex index, Array queries,
              Array scores, Array ids)
      : Calls(work, counts),
        index_(std::move(index)),
        queries_(std::move(queries)),
        scores_(std::move(scores)),
        ids_(std::move(ids)) {}

  void Call(const Client& client, int input, int result, absl::Duration timeout,
            bool wait, Receiver& receiver) override {
    SearchOptions options{.scores = Of(scores_, result),
                          .ids = Of(ids_, result),
                          .timeout = timeout};
    const auto k = static_cast<int>(work().top_k);
    wait ? receiver(client.Search(index_, Of(queries_, input), k, options))
         : client.Submit(index_, Of(queries_, input), k, std::move(options),
                         std::ref(receiver));
  }

  absl::Status Check(const Client& client, int input, int result,
                     absl::Duration timeout) override {
    const int64_t k = work().top_k;
    const IndexInfo info = index_.info();
    REMUL_ASSIGN_OR_RETURN(
        const SearchResult alone,
        client.Search(index_, Of(queries_, input), static_cast<int>(k),
                      {.timeout = timeout}));
    const int64_t filled = std::min(k, info.rows);
    const int64_t count = std::min(filled, kRescored);
    for (int64_t row = 0; row < work().rows; ++row) {
      const std::span query(Of(queries_, input).data<float>() + row * info.dim,
                            info.dim);
      const float* const scores = Of(scores_, result).data<float>() + row * k;
      const std::span ids(Of(ids_, result).data<int64_t>() + row * k, k);
      if (std::ranges::count_if(ids, [](int64_t id) { return id >= 0; }) !=
          filled)
        return absl::DataLossError("a search has the wrong number of ids");
      REMUL_ASSIGN_OR_RETURN(const FetchResult rows,
                             client.Fetch(index_, ids.first(count), timeout));
      double tolerance = 0;
      for (int64_t i = 0; i < count; ++i) {
        const Score exact = ScoreOf(info.metric, query,
                                    rows.vectors.data<float>() + i * info.dim);
        if (!(std::abs(scores[i] - exact.value) <= exact.tolerance))
          return absl::DataLossError("a score is not that of its row");
        tolerance = std::max(tolerance, 2 * exact.tolerance);
      }
      for (int64_t i = 0; i < filled; ++i) {
        const float other = alone.scores.data<float>()[row * k + i];
        if (!(std::abs(scores[i] - other) <=
              tolerance + kTolerance * std::abs(other)))
          return absl::DataLossError(
              "the scores differ from those of the same call made alone");
      }
    }
    return absl::OkStatus();
  }

 private:
  static MutableView Of(Array& array, int call) {
    const Geometry one(array.dtype(), {array.shape()[1], array.shape()[2]});
    return {array.data() + call * one.bytes(), one};
  }

  const RemoteIndex index_;
  Array queries_;
  Array scores_;
  Array ids_;
};

}  // namespace

absl::Status MeasureSearch(const Client& client, Work& work,
                           absl::Duration timeout) {
  REMUL_ASSIGN_OR_RETURN(const RemoteIndex index,
                         client.GetIndex(work.index, timeout));
  work.input_bytes = work.rows * index.info().dim * SizeOf(DType::kF32);
  work.output_bytes =
      work.rows * work.top_k * (SizeOf(DType::kF32) + SizeOf(DType::kI64));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Calls>> MakeSearchCalls(const Client& client,
                                                       const Work& work,
                                                       Calls::Counts counts,
                                                       uint64_t seed,
                                                       absl::Duration timeout) {
  REMUL_ASSIGN_OR_RETURN(RemoteIndex index,
                         client.GetIndex(work.index, timeout));
  const auto allocate = [&](DType dtype, int64_t calls, int64_t width) {
    const Dims shape = {calls, work.rows, width};
    return work.shared ? client.Empty(dtype, shape, timeout)
                       : Array::Create(dtype, shape);
  };
  const int results = counts.slots + counts.samples;
  REMUL_ASSIGN_OR_RETURN(
      Array queries,
      allocate(DType::kF32, int64_t{2} * counts.slots, index.info().dim));
  REMUL_ASSIGN_OR_RETURN(Array scores,
                         allocate(DType::kF32, results, work.top_k));
  REMUL_ASSIGN_OR_RETURN(Array ids, allocate(DType::kI64, results, work.top_k));
  // Odd multiples of 1/256 below 1, which no type of index rounds.
  std::mt19937_64 random(seed);
  std::generate_n(queries.data<float>(), queries.elements(), [&] {
    return (static_cast<float>(random() % 256) - 127.5F) / 128;
  });
  // So that a result that was never written is wrong.
  std::memset(ids.data(), 0xff, ids.bytes());
  return std::unique_ptr<Calls>(std::make_unique<SearchCalls>(
      work, counts, std::move(index), std::move(queries), std::move(scores),
      std::move(ids)));
}

}  // namespace remul::load
