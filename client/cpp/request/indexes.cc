#include "client/cpp/request/indexes.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "client/cpp/request/ops.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

constexpr int kMostK = 65536;

absl::Status Send(const char* field, const Operand& operand,
                  v1::Tensor& message, Request& request) {
  REMUL_ASSIGN_OR_RETURN(const Request::Source source,
                         request.Resolve(field, operand));
  request.AddInput(source, message);
  return absl::OkStatus();
}

View ViewOf(std::span<const int64_t> integers) {
  return {integers.data(), {std::ssize(integers)}};
}

Target TargetOf(const char* field, const std::optional<MutableView>& out) {
  Target target;
  target.field = field;
  target.out = out ? &*out : nullptr;
  return target;
}

}  // namespace

IndexInfo InfoOf(const v1::IndexInfo& message) {
  return {.dim = message.dim(),
          .metric = static_cast<Metric>(message.metric()),
          .dtype = static_cast<DType>(message.data_type()),
          .rows = message.rows(),
          .bytes = message.bytes(),
          .generation = message.generation()};
}

std::shared_ptr<IndexRef> ReferTo(std::shared_ptr<Owner> owner,
                                  const v1::IndexInfo& message) {
  return std::make_shared<IndexRef>(std::move(owner), message.name(),
                                    InfoOf(message));
}

absl::Status EncodeUpdate(const IndexRef& index, std::span<const int64_t> ids,
                          const Operand* vectors, const UpsertOptions& options,
                          Request& request) {
  if (options.if_generation == 0)
    return absl::FailedPreconditionError(
        "if_generation is 0, which no index has");
  request.placement().stored.push_back(&index);
  v1::UpdateIndexRequest& update = *request.message().mutable_update_index();
  update.set_name(index.name());
  update.set_if_generation(options.if_generation.value_or(0));
  if (!options.remove.empty())
    REMUL_RETURN_IF_ERROR(Send("remove", ViewOf(options.remove),
                               *update.mutable_remove(), request));
  if (vectors == nullptr) return absl::OkStatus();
  if (!options.tags.empty())
    REMUL_RETURN_IF_ERROR(
        Send("tags", ViewOf(options.tags), *update.mutable_tags(), request));
  REMUL_RETURN_IF_ERROR(
      Send("ids", ViewOf(ids), *update.mutable_ids(), request));
  return Send("vectors", *vectors, *update.mutable_vectors(), request);
}

absl::Status EncodeSearch(const IndexRef& index, const View& queries, int k,
                          const SearchOptions& options, Request& request) {
  request.placement().stored.push_back(&index);
  v1::SearchIndexRequest& search = *request.message().mutable_search_index();
  search.set_name(index.name());
  search.set_k(k);
  REMUL_RETURN_IF_ERROR(
      Send("queries", queries, *search.mutable_queries(), request));
  if (queries.shape().size() != 2) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "queries is %s; give a row for each", Describe(queries.geometry())));
  }
  if (k < 1 || k > kMostK) {
    return {k < 1 ? absl::StatusCode::kInvalidArgument
                  : absl::StatusCode::kResourceExhausted,
            absl::StrFormat("k is %d; it must be from 1 to %d", k, kMostK)};
  }
  if (options.tags)
    REMUL_RETURN_IF_ERROR(
        Send("tags", ViewOf(*options.tags), *search.mutable_tags(), request));
  const Dims shape = {queries.shape()[0], k};
  REMUL_RETURN_IF_ERROR(AddOutput(0, {DType::kF32, shape},
                                  TargetOf("scores", options.scores),
                                  *search.mutable_scores(), request));
  return AddOutput(1, {DType::kI64, shape}, TargetOf("ids", options.ids),
                   *search.mutable_ids(), request);
}

absl::Status EncodeFetch(const IndexRef& index, std::span<const int64_t> ids,
                         Request& request) {
  request.placement().stored.push_back(&index);
  v1::FetchRowsRequest& fetch = *request.message().mutable_fetch_rows();
  fetch.set_name(index.name());
  REMUL_RETURN_IF_ERROR(
      Send("ids", ViewOf(ids), *fetch.mutable_ids(), request));
  REMUL_RETURN_IF_ERROR(
      AddOutput(0, {DType::kF32, {std::ssize(ids), index.info().dim}}, {},
                *fetch.mutable_vectors(), request));
  return AddOutput(1, {DType::kI64, {std::ssize(ids)}}, {},
                   *fetch.mutable_tags(), request);
}

absl::Status EncodeListIds(const IndexRef& index, int64_t first, int64_t count,
                           Request& request) {
  request.placement().stored.push_back(&index);
  v1::ListIdsRequest& list = *request.message().mutable_list_ids();
  list.set_name(index.name());
  list.set_first(first);
  list.set_count(count);
  return AddOutput(0, {DType::kI64, {count}}, {}, *list.mutable_ids(), request);
}

}  // namespace remul::internal
