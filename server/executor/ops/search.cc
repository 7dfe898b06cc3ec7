// A search goes through its shard once for each group of queries. Each step
// scans several times as many rows as all before it, so that the thresholds
// which those have left let few of its rows pass.

#include "server/executor/ops/search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"
#include "common/layout.h"
#include "common/status_macros.h"
#include "server/core/limits.h"
#include "server/executor/move.h"
#include "server/executor/tiles/tiling.h"

namespace remul::server {
namespace {

constexpr int64_t kRowMultiple = SegmentRef::kRowMultiple;
constexpr int64_t kCandidateBytes = sizeof(uint64_t);

// A GPU pays for each step, and the host for each candidate.
struct Tuning {
  static Tuning For(const DeviceTraits& traits) {
    return traits.is_host ? Tuning{512, 8, 32 * kMiB, 200e-9, 10e-9}
                          : Tuning{4096, 64, kGiB, 5e-9, 0.2e-9};
  }

  int64_t first_rows;
  int64_t most_growth;
  // Candidates need room for all of a step's rows, but seldom touch it.
  int64_t most_scratch;
  // For each result, and for each score if all of them pass.
  double result_seconds;
  double candidate_seconds;
};

struct Totals {
  explicit Totals(const Search& op) {
    for (const auto& call : op.calls) {
      rows = std::max(rows, call->rows);
      k = std::max(k, call->k);
      queries += call->queries->count();
      results += call->queries->count() * call->k;
      tags += std::ssize(call->queries->tags);
      most_tags = std::max(most_tags, std::ssize(call->queries->tags));
    }
  }

  // The largest.
  int64_t rows = 0;
  int64_t k = 0;
  int64_t most_tags = 0;
  // Sums.
  int64_t queries = 0;
  int64_t results = 0;
  int64_t tags = 0;
};

double ReadSeconds(const IndexFormat& format, const DeviceTraits& traits) {
  return Real(format.pitch() + int64_t{sizeof(RowInfo)}) /
         traits.memory_bytes_per_second;
}

double ScoreSeconds(const IndexFormat& format, const DeviceTraits& traits) {
  return 2 * Real(format.pitch() / SizeOf(format.dtype) + 32) /
         (0.6 * traits.FlopsPerSecond(format.dtype));
}

// Where a group's inputs lie, in bytes from the start of the scratch. Its
// SearchQuerys come first, and the candidates follow the last tag.
struct InputLayout {
  InputLayout(const IndexShard& shard, int64_t queries, int64_t tag_count)
      : vectors(queries * int64_t{sizeof(SearchQuery)}),
        segments(vectors + queries * shard.format.query_pitch()),
        tags(segments +
             std::ssize(shard.segments) * int64_t{sizeof(SegmentRef)}),
        end(RoundUp(tags + tag_count * int64_t{sizeof(int64_t)}, 256)) {}

  int64_t vectors;
  int64_t segments;
  int64_t tags;
  int64_t end;
};

class SearchSteps final : public Steps {
 public:
  struct Plan {
    Totals totals;
    Tuning tuning;
    // The most in a group, and in a step.
    int64_t queries;
    int64_t rows;
    InputLayout inputs;
    int64_t most_scratch;
  };

  SearchSteps(const Search& op, const Plan& plan) : op_(op), plan_(plan) {}

  // Few sizes occur, so that the device's allocator can reuse its blocks.
  int64_t scratch_bytes() const override {
    const uint64_t needed =
        plan_.inputs.end + plan_.queries * capacity() * kCandidateBytes;
    return std::min(static_cast<int64_t>(std::bit_ceil(needed)),
                    plan_.most_scratch);
  }
  bool done() const override { return queries_done_ == plan_.totals.queries; }

  absl::StatusOr<double> IssueNext(StepContext& context) override {
    const Totals& totals = plan_.totals;
    const int64_t count =
        std::min(plan_.queries, totals.queries - queries_done_);
    REMUL_ASSIGN_OR_RETURN(const Stream stream, context.stages.Compute());
    if (results_ == nullptr) REMUL_RETURN_IF_ERROR(TakeResults());
    if (scanned_ == 0) REMUL_RETURN_IF_ERROR(Upload(count, stream, context));

    const double row_share =
        Real(count) / Real(totals.queries) / Real(totals.rows);
    const int64_t rows = NextRows(Whole(context.most_share / row_share));
    const bool last = scanned_ + rows == totals.rows;
    std::byte* const scratch = context.scratch;
    const InputLayout& inputs = plan_.inputs;
    REMUL_RETURN_IF_ERROR(context.device.Search(
        stream,
        {.format = op_.shard->format,
         .segments = reinterpret_cast<SegmentRef*>(scratch + inputs.segments),
         .segment_count = static_cast<int>(op_.shard->segments.size()),
         .begin = scanned_,
         .end = scanned_ + rows,
         .queries = reinterpret_cast<SearchQuery*>(scratch),
         .query_count = static_cast<int>(count),
         .vectors = scratch + inputs.vectors,
         .tags = reinterpret_cast<int64_t*>(scratch + inputs.tags),
         .candidates = reinterpret_cast<uint64_t*>(scratch + inputs.end),
         .capacity = capacity(),
         .results = last ? results_ : nullptr}));
    scanned_ = last ? 0 : scanned_ + rows;
    if (last) queries_done_ += count;
    return Real(rows) * row_share;
  }

 private:
  int64_t capacity() const { return plan_.rows + plan_.totals.k; }

  int64_t NextRows(int64_t most) const {
    const int64_t k = plan_.totals.k;
    const int64_t first = std::max(plan_.tuning.first_rows, 2 * k);
    // About k times the growth will pass.
    const int64_t growth =
        std::clamp<int64_t>(65536 / k, 4, plan_.tuning.most_growth);
    const int64_t wanted = std::max(first, scanned_ * growth);
    const int64_t left = plan_.totals.rows - scanned_;
    const int64_t rows =
        std::min(left <= 2 * wanted ? left : wanted, std::max(most, first));
    return std::min({RoundUp(rows, kRowMultiple), plan_.rows, left});
  }

  absl::Status TakeResults() {
    REMUL_ASSIGN_OR_RETURN(
        const std::shared_ptr<std::byte> memory,
        op_.staging->Take(plan_.totals.results * int64_t{sizeof(Neighbor)}));
    Neighbor* next = results_ = reinterpret_cast<Neighbor*>(memory.get());
    for (const auto& call : op_.calls) {
      call->results = {memory, next};
      next += call->queries->count() * call->k;
    }
    return absl::OkStatus();
  }

  // Sends the next `count` queries, and all else that their steps read.
  absl::Status Upload(int64_t count, Stream stream, StepContext& context) {
    const InputLayout& inputs = plan_.inputs;
    REMUL_ASSIGN_OR_RETURN(staged_.emplace_back(),
                           op_.staging->Take(inputs.end));
    std::byte* const staged = staged_.back().get();
    std::ranges::copy(op_.shard->segments,
                      reinterpret_cast<SegmentRef*>(staged + inputs.segments));
    const int64_t pitch = op_.shard->format.query_pitch();
    int32_t tags_end = 0;
    for (int64_t i = 0; i < count; ++i) {
      const SearchCall& call = *op_.calls[call_];
      const SearchQueries& queries = *call.queries;
      const std::vector<int64_t>& tags = queries.tags;
      // One tag, or any, needs no list.
      const auto listed =
          static_cast<int32_t>(tags.size() > 1 ? tags.size() : 0);
      if (i == 0 || query_ == 0) {
        std::copy_n(
            tags.begin(), listed,
            reinterpret_cast<int64_t*>(staged + inputs.tags) + tags_end);
        tags_end += listed;
      }
      const SearchQuery query{
          .threshold = -INFINITY,
          .factor = queries.scales[query_].factor,
          .count = 0,
          .k = static_cast<uint32_t>(call.k),
          .rows = call.rows,
          .version = call.version,
          .lowest_tag = tags.empty() ? INT64_MIN : tags.front(),
          .highest_tag = tags.empty() ? INT64_MAX : tags.back(),
          .first_tag = tags_end - listed,
          .tag_count = listed,
          .first_result = call.results.get() - results_ + query_ * call.k};
      std::memcpy(staged + i * sizeof(query), &query, sizeof(query));
      std::memcpy(staged + inputs.vectors + i * pitch,
                  queries.vectors.data() + query_ * pitch, pitch);
      if (++query_ == queries.count()) {
        ++call_;
        query_ = 0;
      }
    }
    const MatrixBatch to =
        MatrixBatch::Rows(context.scratch, DType::kI8, 1, inputs.end, 0);
    MatrixBatch from = to;
    from.data = staged;
    from.space = Space::kHost;
    return Move(context.device, stream, from, to);
  }

  const Search& op_;
  const Plan plan_;
  Neighbor* results_ = nullptr;
  std::vector<std::shared_ptr<std::byte>> staged_;
  // The next query to be sent.
  size_t call_ = 0;
  int64_t query_ = 0;
  int64_t queries_done_ = 0;
  // Rows, by the present group.
  int64_t scanned_ = 0;
};

}  // namespace

Cost CostOf(const Search& op, const DeviceTraits& traits) {
  const Totals totals(op);
  const Tuning tuning = Tuning::For(traits);
  const IndexFormat& format = op.shard->format;
  const double scores = Real(totals.queries) * Real(totals.rows);
  Cost cost{
      .marginal_seconds = scores * ScoreSeconds(format, traits) +
                          Real(totals.results) * tuning.result_seconds,
      .flops = 2 * scores * format.dim,
      .bytes_in = Real(totals.queries * format.query_pitch() + 8 * totals.tags),
      .bytes_out = Real(totals.results) * sizeof(Neighbor),
      .signature = absl::HashOf(
          format.dtype,
          SizeClass({totals.rows, format.dim, totals.queries, totals.k}))};
  cost.seconds = cost.marginal_seconds +
                 Real(CeilDiv(totals.queries, SearchStep::kMostQueries)) *
                     (Real(totals.rows) * ReadSeconds(format, traits) +
                      5 * traits.launch_seconds);
  cost.worst_seconds = cost.seconds + scores * tuning.candidate_seconds;
  return cost;
}

bool CanMerge(const Search& first, const Search& other, Track /*track*/,
              const DeviceTraits& /*traits*/) {
  // A whole group has nothing to gain.
  return first.shard == other.shard &&
         other.calls[0]->queries->count() < SearchStep::kMostQueries;
}

Search Merge(std::span<const Search* const> parts) {
  Search merged{parts[0]->shard, {}, parts[0]->staging};
  for (const Search* part : parts) merged.calls.push_back(part->calls[0]);
  return merged;
}

absl::StatusOr<std::unique_ptr<Steps>> CutIntoSteps(const Search& op,
                                                    const DeviceTraits& traits,
                                                    int64_t scratch_limit) {
  const Totals totals(op);
  const Tuning tuning = Tuning::For(traits);
  const IndexFormat& format = op.shard->format;
  const int64_t most_scratch =
      std::min(scratch_limit / 256 * 256, tuning.most_scratch);
  const int64_t all_rows = RoundUp(totals.rows, kRowMultiple);
  const int64_t least_rows = std::min(
      all_rows, RoundUp(std::max(tuning.first_rows, totals.k), kRowMultiple));
  for (int64_t queries =
           std::min<int64_t>(totals.queries, SearchStep::kMostQueries);
       ; queries /= 2) {
    const InputLayout inputs(*op.shard, queries,
                             std::min(totals.tags, queries * totals.most_tags));
    const int64_t fitting =
        (most_scratch - inputs.end) / kCandidateBytes / queries - totals.k;
    if (fitting >= least_rows) {
      const int64_t in_time =
          Whole(traits.step_seconds /
                std::max(ReadSeconds(format, traits),
                         Real(queries) * ScoreSeconds(format, traits)));
      const int64_t rows =
          std::min({fitting, all_rows, std::max(in_time, least_rows)});
      return std::make_unique<SearchSteps>(
          op, SearchSteps::Plan{totals, tuning, queries,
                                rows / kRowMultiple * kRowMultiple, inputs,
                                most_scratch});
    }
    if (queries == 1) {
      return TooLittleScratch(
          inputs.end + (least_rows + totals.k) * kCandidateBytes,
          scratch_limit);
    }
  }
}

}  // namespace remul::server
