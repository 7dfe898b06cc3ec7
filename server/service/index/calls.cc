// The calls of an index, but for its searches.

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/backend/cpu/search_vectors.h"
#include "server/core/field.h"
#include "server/service/durable/index.h"
#include "server/service/index/arguments.h"
#include "server/service/index/table.h"
#include "server/service/index/update.h"
#include "server/service/list_page.h"
#include "server/service/output_store.h"
#include "server/service/service.h"

namespace remul::server {
namespace {

// With the longest names, a page still fits a packet of the local lane.
constexpr size_t kPageSize = 100;
// About what a call holds for each id, in the terms of CountQueued.
constexpr int64_t kIdBytes = 16;
// A fetch reads over so many bytes between two rows, to save a job.
constexpr int64_t kMostGapBytes = 64 * kKiB;

// Small enough that no sum of a few overflows, and beyond every limit.
int64_t Bounded(int64_t count) { return std::min(count, int64_t{1} << 50); }

void Describe(const NameEntry& entry, v1::IndexInfo& info) {
  info.set_name(entry.name);
  info.set_generation(entry.generation);
  Describe(*entry.index, info);
}

absl::Status Create(const v1::CreateIndexRequest& request, const Caller& caller,
                    Store& store, NameWriter& names, v1::IndexInfo& info) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  REMUL_ASSIGN_OR_RETURN(
      const IndexFormat format,
      DecodeFormat(request.dim(), request.metric(), request.data_type()));
  const std::string& name = request.store().name();
  if (name.empty())
    return absl::InvalidArgumentError(
        "store.name is empty; an index needs one");
  const auto found = store.names.Find(caller.tenant, name, NameKind::kIndex);
  if (found.ok() && request.exist_ok()) {
    Describe(*found, info);
    if (found->index->format == format) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrFormat(
        "store.name is %s, which holds an index of dim %d, %s and %s; ask for "
        "that, or delete it",
        Quoted(name), info.dim(), v1::Metric_Name(info.metric()),
        DTypeName(found->index->format.dtype)));
  }
  absl::StatusOr<Swap> checked =
      CheckSwap(request.store(), {.name = name}, store, caller.tenant);
  if (absl::IsFailedPrecondition(checked.status()) &&
      request.store().if_generation() == 0) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "store.name is %s, which is in use (%s); choose another", Quoted(name),
        found.ok() ? "exist_ok opens an index" : "it holds no index"));
  }
  REMUL_ASSIGN_OR_RETURN(Swap swap, In("store", std::move(checked)));
  REMUL_ASSIGN_OR_RETURN(swap.entry.index,
                         NewIndex(format, store, caller.tenant));
  if (request.store().ttl_ms() != 0)
    swap.entry.expiry =
        Clock::now() + std::chrono::milliseconds(request.store().ttl_ms());
  REMUL_RETURN_IF_ERROR(In("store", CommitWholeIndex(names, caller, swap)));
  Describe(swap.entry, info);
  return absl::OkStatus();
}

absl::Status FetchVectors(const IndexFormat& format,
                          std::span<const RowPlace> places, Copier& copier,
                          float* vectors) {
  std::vector<size_t> order(places.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return places[i]; });
  std::vector<RowPlace> sorted;
  sorted.reserve(order.size());
  for (const size_t i : order) sorted.push_back(places[i]);

  const int64_t row_bytes = format.dim * SizeOf(format.dtype);
  size_t next = 0;
  for (const RowRun& run : RunsOver(sorted, kMostGapBytes / row_bytes)) {
    Range rows{run.rows.begin, 0};
    const auto take = [&](std::span<char> bytes) {
      rows = {rows.end(), std::ssize(bytes) / row_bytes};
      for (; next < sorted.size() && sorted[next].segment == run.segment &&
             sorted[next].row < rows.end();
           ++next) {
        const std::span to(vectors + order[next] * format.dim, format.dim);
        WidenElements(format.dtype,
                      reinterpret_cast<const std::byte*>(bytes.data()) +
                          (sorted[next].row - rows.begin) * row_bytes,
                      to);
        for (float& value : to) value *= sorted[next].info().scale;
      }
      return absl::OkStatus();
    };
    REMUL_RETURN_IF_ERROR(
        copier.Fetch(run.segment->Vectors(run.rows, format.dim), take));
  }
  return absl::OkStatus();
}

absl::Status Fetch(const v1::FetchRowsRequest& request,
                   const CallContext& context, Store& store,
                   Scheduler& scheduler, v1::FetchRowsResponse& response) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  const Tenant tenant = context.caller.tenant;
  REMUL_ASSIGN_OR_RETURN(
      const NameEntry entry,
      store.names.Find(tenant, request.name(), NameKind::kIndex));
  const IndexFormat& format = entry.index->format;
  Decoder decoder(store, tenant);
  REMUL_ASSIGN_OR_RETURN(const View view,
                         DecodeIntegers("ids", request.ids(), decoder));
  const int64_t count = view.layout.elements();
  int64_t inline_bytes = 0;
  REMUL_ASSIGN_OR_RETURN(
      HostOutput vectors,
      HostOutput::Decode("vectors", request.vectors(), DType::kF32,
                         Dims{request.has_vectors() ? count : 0, format.dim},
                         decoder, context, inline_bytes,
                         *response.add_outputs()));
  REMUL_ASSIGN_OR_RETURN(
      HostOutput tags,
      HostOutput::Decode("tags", request.tags(), DType::kI64,
                         Dims{request.has_tags() ? count : 0}, decoder, context,
                         inline_bytes, *response.add_outputs()));
  REMUL_RETURN_IF_ERROR(
      CountQueued(store, context, 1,
                  2 * kIdBytes * Bounded(count) + Bounded(vectors.bytes())));

  Copier copier(store, scheduler, context.caller);
  REMUL_ASSIGN_OR_RETURN(const std::vector<int64_t> ids,
                         ReadIntegers(view, &copier));
  std::vector<RowPlace> places;
  places.reserve(ids.size());
  for (const int64_t id : ids) {
    const auto found = entry.index->table->places.find(id);
    if (found == entry.index->table->places.end()) {
      return absl::NotFoundError(
          absl::StrFormat("ids: row %d is %d, which is not in the index %s",
                          places.size(), id, Quoted(entry.name)));
    }
    places.push_back(found->second);
  }
  if (request.has_vectors()) {
    REMUL_RETURN_IF_ERROR(
        FetchVectors(format, places, copier, vectors.Allocate<float>()));
    vectors.Deliver();
  }
  if (request.has_tags()) {
    std::ranges::transform(places, tags.Allocate<int64_t>(),
                           [](RowPlace place) { return place.info().tag; });
    tags.Deliver();
  }
  response.set_generation(entry.generation);
  return absl::OkStatus();
}

absl::Status ListLowestIds(const v1::ListIdsRequest& request,
                           const CallContext& context, Store& store,
                           v1::ListIdsResponse& response) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  if (request.count() < 1) {
    return absl::InvalidArgumentError(
        absl::StrFormat("count is %d; it must be 1 or more", request.count()));
  }
  const Tenant tenant = context.caller.tenant;
  REMUL_ASSIGN_OR_RETURN(
      const NameEntry entry,
      store.names.Find(tenant, request.name(), NameKind::kIndex));
  Decoder decoder(store, tenant);
  int64_t inline_bytes = 0;
  REMUL_ASSIGN_OR_RETURN(
      HostOutput output,
      HostOutput::Decode("ids", request.ids(), DType::kI64,
                         Dims{request.count()}, decoder, context, inline_bytes,
                         *response.add_outputs()));
  const auto count = static_cast<size_t>(request.count());
  std::vector<int64_t> ids;
  int64_t last = INT64_MAX;
  for (const auto& [id, place] : entry.index->table->places) {
    if (id < request.first() || id > last) continue;
    ids.push_back(id);
    if (ids.size() < 2 * count) continue;
    std::ranges::nth_element(ids, ids.begin() + request.count() - 1);
    ids.resize(count);
    last = ids.back();
  }
  std::ranges::sort(ids);
  ids.resize(count, -1);
  std::ranges::copy(ids, output.Allocate<int64_t>());
  output.Deliver();
  response.set_generation(entry.generation);
  return absl::OkStatus();
}

}  // namespace

void Service::InTurn(const CallContext& context, const std::string& name,
                     int64_t bytes, int64_t held_bytes,
                     absl::AnyInvocable<absl::Status()> work, Done done) {
  absl::Status status = CheckOpen();
  if (status.ok()) status = CountQueued(store_, context, 1, held_bytes);
  if (!status.ok()) return done(std::move(status));
  const SerialQueues::Key key(context.caller.tenant, name);
  auto turn = [this, key = key, &context, work = std::move(work),
               done = std::move(done)]() mutable {
    absl::Status outcome = context.caller.Check(Clock::now());
    if (outcome.ok()) outcome = work();
    work = nullptr;
    changes_.Finish(key, pool_);
    done(std::move(outcome));
  };
  ThreadPool& threads = bytes <= kMiB ? small_turns_ : large_turns_;
  changes_.Enqueue(key, [&threads, turn = std::move(turn)]() mutable {
    threads.Post(std::move(turn));
  });
}

void Service::CreateIndex(const CallContext& context,
                          const v1::CreateIndexRequest& request,
                          v1::CreateIndexResponse& response, Done done) {
  const auto work = [this, &context, &request, &response] {
    return Create(request, context.caller, store_, names_,
                  *response.mutable_index());
  };
  InTurn(context, request.store().name(), 0, 0, work, std::move(done));
}

absl::Status Service::StatIndex(const CallContext& context,
                                const v1::StatIndexRequest& request,
                                v1::StatIndexResponse& response) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  REMUL_ASSIGN_OR_RETURN(const NameEntry found,
                         store_.names.Find(context.caller.tenant,
                                           request.name(), NameKind::kIndex));
  Describe(found, *response.mutable_index());
  return absl::OkStatus();
}

absl::Status Service::ListIndexes(const CallContext& context,
                                  const v1::ListIndexesRequest& request,
                                  v1::ListIndexesResponse& response) {
  REMUL_ASSIGN_OR_RETURN(
      const std::vector<NameEntry> page,
      ListPage(store_, context, request, NameKind::kIndex, kPageSize,
               static_cast<int64_t>(kPageSize) * limits().name_bytes,
               response));
  for (const NameEntry& entry : page) Describe(entry, *response.add_indexes());
  return absl::OkStatus();
}

void Service::UpdateIndex(const CallContext& context,
                          const v1::UpdateIndexRequest& request,
                          v1::UpdateIndexResponse& response, Done done) {
  Decoder decoder(store_, context.caller.tenant);
  absl::StatusOr<IndexUpdate> decoded = IndexUpdate::Decode(request, decoder);
  if (!decoded.ok()) return done(decoded.status());
  const int64_t held = kIdBytes * Bounded(decoded->id_count()) +
                       std::ssize(request.vectors().data());
  const int64_t bytes =
      held + (decoded->vectors ? decoded->vectors->layout.bytes() : 0);
  auto work = [this, &context, &request, &response,
               update = *std::move(decoded)]() -> absl::Status {
    const Caller& caller = context.caller;
    REMUL_ASSIGN_OR_RETURN(
        NameEntry entry,
        store_.names.Find(caller.tenant, request.name(), NameKind::kIndex));
    if (request.if_generation() != 0)
      REMUL_RETURN_IF_ERROR(CheckGeneration(entry.name, entry.generation,
                                            request.if_generation()));
    REMUL_ASSIGN_OR_RETURN(
        const int64_t removed,
        update.Apply(entry, caller, store_, scheduler_, names_));
    response.set_removed(removed);
    Describe(entry, *response.mutable_index());
    return absl::OkStatus();
  };
  InTurn(context, request.name(), bytes, held, std::move(work),
         std::move(done));
}

void Service::FetchRows(const CallContext& context,
                        const v1::FetchRowsRequest& request,
                        v1::FetchRowsResponse& response, Done done) {
  const auto work = [this, &context, &request, &response] {
    return Fetch(request, context, store_, scheduler_, response);
  };
  const auto& shape = request.ids().layout().shape();
  const bool few = !shape.empty() && shape[0] <= 256;
  InTurn(context, request.name(), few ? 0 : kGiB,
         std::ssize(request.ids().data()), work, std::move(done));
}

void Service::ListIds(const CallContext& context,
                      const v1::ListIdsRequest& request,
                      v1::ListIdsResponse& response, Done done) {
  const auto work = [this, &context, &request, &response] {
    return ListLowestIds(request, context, store_, response);
  };
  InTurn(context, request.name(), kGiB,
         kIdBytes * Bounded(std::max<int64_t>(request.count(), 0)), work,
         std::move(done));
}

}  // namespace remul::server
