// SearchIndex: one job on each device that has rows, whose lists the host
// merges.

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/job/job_builder.h"
#include "server/service/index/arguments.h"
#include "server/service/response_writer.h"
#include "server/service/service.h"

namespace remul::server {
namespace {

constexpr int kMostK = 65536;
constexpr int64_t kMostTags = 65536;
// The most that a transport's thread encodes, and a device's thread sorts.
constexpr int64_t kQuickElements = 16384;
constexpr int64_t kQuickResults = 256;

absl::Status CheckOnHost(const char* field, const View& view) {
  if (view.source.tensor == nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      field, " is a stored tensor; give its values as data or in a region"));
}

// One call, from its request to its response. All that it is given outlives it.
class IndexSearch {
 public:
  IndexSearch(Store& store, const CallContext& context,
              v1::SearchIndexResponse& response, Done done)
      : store_(store),
        context_(context),
        response_(response),
        done_(std::move(done)) {}

  // Checks all but the values, and counts the memory that it will take.
  absl::Status Decode(const v1::SearchIndexRequest& request);
  bool starts_quickly() const {
    return queries_view_->layout.elements() +
               (tags_view_ ? 8 * tags_view_->layout.elements() : 0) <=
           kQuickElements;
  }
  bool ends_quickly() const { return count() * k_ <= kQuickResults; }

  // There are none if nothing can be found.
  absl::StatusOr<std::vector<std::unique_ptr<Job>>> MakeJobs(
      Scheduler& scheduler);
  // True for the last of its jobs.
  bool NoteEnd(const Result& result) ABSL_LOCKS_EXCLUDED(mutex_);
  // Answers the call, once it holds nothing.
  static void Finish(std::shared_ptr<IndexSearch> search,
                     absl::Status status = absl::OkStatus());

 private:
  int64_t count() const { return queries_view_->layout.shape()[0]; }
  absl::Status ReadValues();
  absl::Status WriteResponse() ABSL_LOCKS_EXCLUDED(mutex_);

  Store& store_;
  const CallContext& context_;
  v1::SearchIndexResponse& response_;
  Done done_;

  std::shared_ptr<const StoredIndex> index_;
  IndexFormat format_;
  int64_t k_ = 0;
  std::optional<View> queries_view_;
  std::optional<View> tags_view_;
  std::optional<HostOutput> scores_;
  std::optional<HostOutput> ids_;
  std::shared_ptr<SearchQueries> queries_;
  std::vector<std::shared_ptr<SearchCall>> calls_;

  absl::Mutex mutex_;
  size_t ended_ ABSL_GUARDED_BY(mutex_) = 0;
  // The first that failed, or else the last.
  Result result_ ABSL_GUARDED_BY(mutex_);
};

absl::Status IndexSearch::Decode(const v1::SearchIndexRequest& request) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  k_ = request.k();
  if (k_ < 1 || k_ > kMostK) {
    return {k_ < 1 ? absl::StatusCode::kInvalidArgument
                   : absl::StatusCode::kResourceExhausted,
            absl::StrFormat("k is %d; it must be from 1 to %d", k_, kMostK)};
  }
  const Tenant tenant = context_.caller.tenant;
  REMUL_ASSIGN_OR_RETURN(
      NameEntry entry,
      store_.names.Find(tenant, request.name(), NameKind::kIndex));
  index_ = std::move(entry.index);
  format_ = index_->format;
  v1::NameGeneration& seen = *response_.mutable_report()->add_generations();
  seen.set_name(std::move(entry.name));
  seen.set_generation(entry.generation);

  Decoder decoder(store_, tenant);
  REMUL_ASSIGN_OR_RETURN(queries_view_,
                         DecodeVectors("queries", request.queries(), decoder));
  REMUL_RETURN_IF_ERROR(CheckOnHost("queries", *queries_view_));
  REMUL_RETURN_IF_ERROR(CheckWidth("queries", *queries_view_, format_));
  int64_t tags = 0;
  if (request.has_tags()) {
    REMUL_ASSIGN_OR_RETURN(tags_view_,
                           DecodeIntegers("tags", request.tags(), decoder));
    REMUL_RETURN_IF_ERROR(CheckOnHost("tags", *tags_view_));
    if (tags = tags_view_->layout.elements(); tags > kMostTags) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "tags has %d values but the limit is %d", tags, kMostTags));
    }
  }
  int64_t inline_bytes = 0;
  const Dims shape{count(), k_};
  REMUL_ASSIGN_OR_RETURN(
      scores_, HostOutput::Decode("scores", request.scores(), DType::kF32,
                                  shape, decoder, context_, inline_bytes,
                                  *response_.add_outputs()));
  REMUL_ASSIGN_OR_RETURN(
      ids_,
      HostOutput::Decode("ids", request.ids(), DType::kI64, shape, decoder,
                         context_, inline_bytes, *response_.add_outputs()));
  // Each shard has its own copy of the queries and tags, and its own results.
  const int64_t bounded = std::min(count(), int64_t{1} << 32);
  const int64_t on_shard =
      bounded *
          (format_.query_pitch() + int64_t{sizeof(SearchQuery)} + 8 * k_) +
      8 * tags * CeilDiv(bounded, SearchStep::kMostQueries);
  return CountQueued(
      store_, context_, 1,
      on_shard * std::max<int64_t>(std::ssize(index_->parts), 1) +
          6 * bounded * k_);
}

absl::Status IndexSearch::ReadValues() {
  queries_ = std::make_shared<SearchQueries>();
  if (tags_view_) {
    std::vector<int64_t>& tags = queries_->tags;
    REMUL_ASSIGN_OR_RETURN(tags, ReadIntegers(*tags_view_, nullptr));
    std::ranges::sort(tags);
    tags.erase(std::unique(tags.begin(), tags.end()), tags.end());
  }
  if (count() == 0) return absl::OkStatus();
  const int64_t pitch = format_.query_pitch();
  queries_->scales.resize(count());
  queries_->vectors.resize(count() * pitch);
  return ReadVectors("queries", *queries_view_, {0, count()}, nullptr,
                     [&](int64_t i, std::span<float> values) {
                       return EncodeQuery(format_, values,
                                          &queries_->vectors[i * pitch],
                                          queries_->scales[i]);
                     });
}

absl::StatusOr<std::vector<std::unique_ptr<Job>>> IndexSearch::MakeJobs(
    Scheduler& scheduler) {
  REMUL_RETURN_IF_ERROR(ReadValues());
  const std::shared_ptr<const StoredIndex> index = std::move(index_);
  std::vector<std::unique_ptr<Job>> jobs;
  if (count() == 0 || (tags_view_ && queries_->tags.empty())) return jobs;
  for (const auto& [shard, rows] : index->parts) {
    REMUL_ASSIGN_OR_RETURN(Admission admission,
                           scheduler.Admit(context_.caller, shard->device));
    calls_.push_back(std::make_shared<SearchCall>(
        SearchCall{queries_, index->version, rows, std::min(k_, rows)}));
    JobBuilder builder(store_, shard->device, context_.caller);
    builder.AddSearch(shard, calls_.back());
    Job& job = *jobs.emplace_back(std::move(builder).Build());
    job.admission = std::move(admission);
    REMUL_RETURN_IF_ERROR(scheduler.AdmitWork(job));
  }
  return jobs;
}

bool IndexSearch::NoteEnd(const Result& result) {
  absl::MutexLock lock(&mutex_);
  if (result_.status.ok()) result_ = result;
  return ++ended_ == calls_.size();
}

absl::Status IndexSearch::WriteResponse() {
  absl::MutexLock lock(&mutex_);
  REMUL_RETURN_IF_ERROR(result_.status);
  Encode(result_, context_.id, *response_.mutable_report());
  const bool l2 = format_.metric == Metric::kL2;
  float* scores = scores_->Allocate<float>();
  int64_t* ids = ids_->Allocate<int64_t>();
  std::vector<Neighbor> found;
  for (int64_t query = 0; query < count(); ++query) {
    found.clear();
    for (const auto& call : calls_) {
      const Neighbor* const first = call->results.get() + query * call->k;
      std::copy_if(first, first + call->k, std::back_inserter(found),
                   [](const Neighbor& each) { return each.id >= 0; });
    }
    if (l2) {
      // Rounding can take a distance below zero.
      for (Neighbor& each : found)
        each.score =
            std::min(each.score - queries_->scales[query].square, 0.0F);
    }
    std::ranges::sort(found, [](const Neighbor& a, const Neighbor& b) {
      return a.score != b.score ? a.score > b.score : a.id < b.id;
    });
    found.resize(k_, {-1, -INFINITY});
    for (const Neighbor& each : found) {
      *scores++ = l2 ? std::abs(each.score) : each.score;
      *ids++ = each.id;
    }
  }
  scores_->Deliver();
  ids_->Deliver();
  return absl::OkStatus();
}

void IndexSearch::Finish(std::shared_ptr<IndexSearch> search,
                         absl::Status status) {
  if (status.ok()) status = search->WriteResponse();
  Done done = std::move(search->done_);
  search.reset();
  done(std::move(status));
}

}  // namespace

void Service::SearchIndex(const CallContext& context,
                          const v1::SearchIndexRequest& request,
                          v1::SearchIndexResponse& response, Done done) {
  auto search =
      std::make_shared<IndexSearch>(store_, context, response, std::move(done));
  absl::Status status = CheckOpen();
  if (status.ok()) status = search->Decode(request);
  if (!status.ok()) return IndexSearch::Finish(std::move(search), status);

  const auto finish = [this](std::shared_ptr<IndexSearch> ended) {
    if (ended->ends_quickly()) return IndexSearch::Finish(std::move(ended));
    pool_.Post([ended = std::move(ended)]() mutable {
      IndexSearch::Finish(std::move(ended));
    });
  };
  const bool quick = search->starts_quickly();
  auto start = [this, finish, search = std::move(search)]() mutable {
    auto jobs = search->MakeJobs(scheduler_);
    if (!jobs.ok())
      return IndexSearch::Finish(std::move(search), jobs.status());
    if (jobs->empty()) return finish(std::move(search));
    for (const auto& job : *jobs) {
      job->done = [finish, search](const Result& result) mutable {
        if (search->NoteEnd(result)) finish(std::move(search));
      };
    }
    search.reset();
    for (auto& job : *jobs) scheduler_.Submit(std::move(job));
  };
  if (quick) return start();
  pool_.Post(std::move(start));
}

}  // namespace remul::server
