#include "server/executor/ops/top_k.h"

#include <algorithm>
#include <cmath>

#include "absl/hash/hash.h"
#include "common/layout.h"
#include "common/status_macros.h"
#include "server/core/limits.h"
#include "server/executor/move.h"
#include "server/executor/ops/matmul/choose_tiling.h"
#include "server/executor/ops/matmul/cost.h"
#include "server/executor/ops/matmul/issue_tile.h"
#include "server/executor/ops/matmul/merge.h"
#include "server/executor/tiles/tile_operand.h"
#include "server/executor/tiles/tiled_steps.h"
#include "server/executor/traffic.h"

namespace remul::server {
namespace {

// The most scores that a selection has at one time. On a GPU, fewer launches
// gain more than tiles that fit its cache.
int64_t ScoreBytes(const DeviceTraits& traits) {
  return (traits.is_host ? 32 : 256) * kMiB;
}

// A selection wants this many workers, each with a run of scores that is worth
// a list.
constexpr int64_t kSelectors = 1024;
constexpr int64_t kLeastScoresForAList = 4096;
constexpr int64_t kMostEntriesInARow = 8192;

// How many lists a GPU scans at once, each at full speed.
constexpr double kBusySelectors = 256;

std::array<int64_t, 3> SizeOfScores(const TopK& op) {
  if (const auto* scores = std::get_if<MatrixBatch>(&op.scores))
    return scores->size;
  return std::get<MatmulInputs>(op.scores).size();
}

// How many lists each of `rows` rows has for `cols` columns.
int ListsFor(int64_t rows, int64_t cols, int k) {
  // For k = 1 a worker is an eighth as large.
  const int64_t selectors = k == 1 ? 8 * kSelectors : kSelectors;
  return static_cast<int>(std::max<int64_t>(
      std::min({selectors / rows, kSelectors, cols / kLeastScoresForAList,
                kMostEntriesInARow / k}),
      1));
}

// What selecting takes for each score. That depends on the values: in random
// order few scores enter a list, but if they rise along a row, all of them do.
struct SelectionTimes {
  static SelectionTimes Of(const TopK& op, const DeviceTraits& traits) {
    const auto [batch, rows, cols] = SizeOfScores(op);
    const double k = op.k();
    const double lists =
        traits.is_host ? 1 : ListsFor(batch * rows, cols, op.k());
    const double workers =
        traits.is_host ? 1
                       : std::min(Real(batch * rows) * lists, kBusySelectors);
    // The host keeps a heap. A GPU gathers candidates, and sorts only the best.
    const double entry = traits.is_host ? 8e-9 * (1 + std::log2(k))
                         : k == 1       ? 0.1e-9
                                        : 1.5e-9;
    const double row = traits.is_host ? 30e-9 + k * entry
                       : k == 1       ? 0.1e-9
                                      : 1e-9 + k * 0.05e-9;

    double scan = traits.is_host ? 1e-9 : 0;
    if (const auto* scores = std::get_if<MatrixBatch>(&op.scores)) {
      // A worker reads along a row, whatever the order in memory.
      scan += PassSeconds(scores->Slice({0, 1}, {0, 1}, {0, cols}), traits) /
              Real(cols);
    } else {
      scan += Real(SizeOf(op.values.dtype)) / traits.memory_bytes_per_second;
    }
    const double length = Real(cols) / lists;
    const double entering =
        std::min(1.0, k * (1 + std::log(std::max(length / k, 1.0))) / length);
    const double fixed = scan + row / Real(cols);
    // A worker cannot be interrupted, so its part of a tile must be short too.
    return {.usual = fixed + entering * entry / workers,
            .worst = fixed + entry / workers,
            .most_cols = Whole(lists * traits.step_seconds / entry)};
  }

  double usual;
  double worst;
  int64_t most_cols;
};

// The scratch for the rows of one block: their lists, and then those results
// that cannot be written in place.
struct SelectionWindows {
  SelectionWindows(const TopK& op, const Tiling& tiling)
      : lists(ListsFor(tiling.batch * tiling.rows, tiling.cols, op.k())) {
    const int64_t rows = tiling.batch * tiling.rows;
    bytes = RoundUp(rows * Shortlists{.k = op.k(), .lists = lists}.row_bytes(),
                    256);
    const auto add = [&](const MatrixBatch& result) {
      if (result.space == Space::kDevice && result.stack == nullptr)
        return Access{};
      const Access window{.windowed = true,
                          .dtype = result.dtype,
                          .matrix = {false, op.k(), tiling.rows * op.k()},
                          .offset = bytes};
      bytes += RoundUp(rows * op.k() * SizeOf(result.dtype), 256);
      return window;
    };
    values = add(op.values);
    indices = add(op.indices);
  }

  int lists;
  Access values;
  Access indices;
  int64_t bytes = 0;
};

class TopKSteps final : public TiledSteps {
 public:
  TopKSteps(const TopK& op, const TileSpace& space, const Tiling& tiling,
            bool fixed)
      : TiledSteps(space, tiling, fixed),
        op_(op),
        cols_(space.size[kCols]),
        windows_(op, tiling) {}

  int64_t scratch_bytes() const override {
    return tiling().scratch_bytes + windows_.bytes;
  }
  int algorithm() const override { return choice_.algorithm; }

 private:
  absl::Status Issue(const Tile& tile, StepContext& context) override {
    Shortlists lists{Scratch(context), tiling().rows, op_.k(), windows_.lists};
    lists.data += (tile.rows.begin - tile.block_rows.begin) * lists.row_bytes();
    const auto* inputs = std::get_if<MatmulInputs>(&op_.scores);
    if (inputs == nullptr) {
      return Select(PartOf(std::get<MatrixBatch>(op_.scores), kC, tile), lists,
                    tile, context);
    }
    const bool one_each = lists.k * lists.lists == 1 && tile.cols.size == cols_;
    REMUL_ASSIGN_OR_RETURN(
        const MatrixBatch scores,
        IssueTile({*inputs, nullptr, op_.loops}, tiling(), tile, choice_,
                  context, one_each ? lists.data : nullptr));
    if (tile.depth.end() < inputs->k()) return absl::OkStatus();
    return Select(scores, lists, tile, context);
  }

  std::byte* Scratch(const StepContext& context) const {
    return context.scratch + tiling().scratch_bytes;
  }

  // Enters the tile's scores, unless its product has done so. Gives out the
  // best once its rows have ended.
  absl::Status Select(const MatrixBatch& scores, const Shortlists& lists,
                      const Tile& tile, StepContext& context) const {
    Device& device = context.device;
    std::byte* const scratch = Scratch(context);
    REMUL_ASSIGN_OR_RETURN(const Stream stream, context.stages.Compute());
    if (scores.data != nullptr) {
      REMUL_RETURN_IF_ERROR(
          device.Select(stream, {scores, tile.cols.begin, lists}));
    }
    if (tile.cols.end() < cols_) return absl::OkStatus();

    const Range best{0, lists.k};
    TileOperand values(op_.values, kValues, tile);
    TileOperand indices(op_.indices, kIndices, tile);
    values.UseWindow(windows_.values, scratch, 0, tile.rows.begin, 0);
    indices.UseWindow(windows_.indices, scratch, 0, tile.rows.begin, 0);
    const Ranking ranking{lists, values.OnDevice(tile.rows, best),
                          indices.OnDevice(tile.rows, best)};
    REMUL_RETURN_IF_ERROR(device.Rank(stream, ranking));
    if (windows_.values.windowed) {
      REMUL_RETURN_IF_ERROR(
          Move(device, stream, ranking.values, values.Source(tile.rows, best)));
    }
    if (!windows_.indices.windowed) return absl::OkStatus();
    return Move(device, stream, ranking.indices,
                indices.Source(tile.rows, best));
  }

  const TopK& op_;
  const int64_t cols_;
  const SelectionWindows windows_;
  AlgorithmChoice choice_;
};

// For scores that are in memory.
absl::StatusOr<Tiling> CutScores(const TopK& op, const SelectionTimes& times,
                                 const DeviceTraits& traits,
                                 int64_t scratch_limit) {
  const auto size = SizeOfScores(op);
  Tiling tiling = SingleTileBlocks(
      size, Whole(traits.step_seconds / times.worst), times.most_cols);
  scratch_limit = std::min(scratch_limit, 2 * ScoreBytes(traits));
  while (SelectionWindows(op, tiling).bytes > scratch_limit) {
    int64_t& part = tiling.batch > 1  ? tiling.batch
                    : tiling.rows > 1 ? tiling.rows
                                      : tiling.cols;
    if (part == 1)
      return TooLittleScratch(SelectionWindows(op, tiling).bytes,
                              scratch_limit);
    part = CeilDiv(part, 2);
  }
  return tiling;
}

}  // namespace

Cost CostOf(const TopK& op, const DeviceTraits& traits) {
  const double repeats = Real(Repeats(op.loops));
  const auto [batch, rows, cols] = SizeOfScores(op);
  Cost cost;
  if (const auto* inputs = std::get_if<MatmulInputs>(&op.scores)) {
    cost = CostOfProduct({*inputs, nullptr, op.loops}, traits);
    // The express track's scratch would cut these into many small tiles.
    const double bytes =
        Real(batch * rows * cols) * Real(SizeOf(op.values.dtype));
    cost.bulk_only |= !traits.is_host && bytes > Real(kMostExpressScratch);
  } else if (const auto& scores = std::get<MatrixBatch>(op.scores);
             scores.space == Space::kHost) {
    cost.bytes_in = repeats * DistinctBytes(scores);
  }
  double results = 0;
  for (const MatrixBatch* result : {&op.values, &op.indices}) {
    results += repeats * PassSeconds(*result, traits);
    if (result->space == Space::kHost)
      cost.bytes_out += repeats * DistinctBytes(*result);
  }
  const SelectionTimes times = SelectionTimes::Of(op, traits);
  const double count = repeats * Real(batch * rows * cols);
  const double fixed = cost.seconds + results + repeats * traits.launch_seconds;
  cost.seconds = fixed + count * times.usual;
  cost.worst_seconds = fixed + count * times.worst;
  cost.marginal_seconds += results + count * times.usual;
  cost.signature =
      absl::HashOf(cost.signature, SizeClass({batch, rows, cols, op.k()}));
  return cost;
}

bool CanMerge(const TopK& first, const TopK& other, Track track,
              const DeviceTraits& traits) {
  return CanMergeProducts(Joinable::Of(first), Joinable::Of(other), track,
                          traits);
}

TopK Merge(std::span<const TopK* const> parts) {
  return Join(parts, MergeAxis(std::get<MatmulInputs>(parts.front()->scores)));
}

absl::StatusOr<std::unique_ptr<Steps>> CutIntoSteps(const TopK& op,
                                                    const DeviceTraits& traits,
                                                    int64_t scratch_limit) {
  const SelectionTimes times = SelectionTimes::Of(op, traits);
  const auto* inputs = std::get_if<MatmulInputs>(&op.scores);
  if (inputs == nullptr) {
    REMUL_ASSIGN_OR_RETURN(const Tiling tiling,
                           CutScores(op, times, traits, scratch_limit));
    return std::make_unique<TopKSteps>(
        op, TileSpace{SizeOfScores(op), 1, op.loops}, tiling, /*fixed=*/false);
  }
  const auto window_bytes = [&](const Tiling& tiling) {
    return SelectionWindows(op, tiling).bytes;
  };
  const TileConsumer consumer{ScoreBytes(traits) / SizeOf(inputs->result_type),
                              times.most_cols, times.worst, window_bytes};
  const MatmulProblem problem{*inputs, nullptr, op.loops};
  REMUL_ASSIGN_OR_RETURN(
      const Tiling tiling,
      ChooseTiling(problem, traits, scratch_limit, &consumer));
  return std::make_unique<TopKSteps>(
      op, problem.space(), tiling, /*fixed=*/!inputs->options.may_be_joined());
}

}  // namespace remul::server
