// RemoteIndex, and the methods of Client that make, find, change and search
// one.

#include "remul/remote_index.h"

#include <algorithm>
#include <utility>

#include "client/cpp/cluster/names.h"
#include "client/cpp/request/indexes.h"
#include "client/cpp/results.h"
#include "common/wire.h"

namespace remul {
namespace {

using internal::After;
using internal::IndexRef;
using internal::NameKind;
using internal::Request;
using internal::Results;
using internal::RunCall;

// As MatmulCall, it borrows its arguments or owns them.
template <typename Base, typename Reference, typename Options>
class SearchCall : public Base {
 public:
  SearchCall(Reference&& index, View queries, int k, Options&& options)
      : Base(After(options.timeout)),
        index_(std::forward<Reference>(index)),
        queries_(std::move(queries)),
        k_(k),
        options_(std::forward<Options>(options)) {}

  SearchResult result;

 private:
  absl::Status Encode(Request& request) const override {
    return EncodeSearch(*index_, queries_, k_, options_, request);
  }
  void Decode(internal::Session& session, Request& request) override {
    Results results{session, request};
    result = {results.Take().array, results.Take().array, ReportOf(request)};
  }

  Reference index_;
  View queries_;
  int k_;
  Options options_;
};

template <typename Receiver>
using SubmittedSearch =
    internal::Delivered<SearchCall<internal::SubmittedCall,
                                   std::shared_ptr<IndexRef>, SearchOptions>,
                        Receiver>;

// Gives how many rows it has removed.
absl::StatusOr<int64_t> Update(internal::Cluster& cluster, IndexRef& index,
                               std::span<const int64_t> ids,
                               const Operand* vectors,
                               const UpsertOptions& options) {
  return RunCall<int64_t>(
      cluster, After(options.timeout),
      [&](Request& request) {
        return EncodeUpdate(index, ids, vectors, options, request);
      },
      [&](Results results) {
        const auto& response = results.request.response().update_index();
        index.set_info(internal::InfoOf(response.index()));
        return response.removed();
      });
}

}  // namespace

const std::string& RemoteIndex::name() const { return index_->name(); }

IndexInfo RemoteIndex::info() const { return index_->info(); }

absl::Status RemoteIndex::Delete(absl::Duration timeout) const {
  return internal::Delete(*index_, 0, After(timeout));
}

absl::StatusOr<RemoteIndex> Client::CreateIndex(
    const std::string& name, int dim, const IndexOptions& options) const {
  const internal::Deadline deadline = After(options.timeout);
  v1::CreateIndexRequest create;
  REMUL_RETURN_IF_ERROR(internal::SetStore(
      name, options.ttl, 0, options.durable, *create.mutable_store()));
  create.set_dim(dim);
  create.set_metric(static_cast<v1::Metric>(options.metric));
  create.set_data_type(ToWire(options.dtype));
  create.set_exist_ok(options.exist_ok);
  std::shared_ptr<internal::StoredRef> old;
  if (cluster_->only() == nullptr) {
    const auto found = FindName(*cluster_, NameKind::kIndex, name, deadline);
    if (!found.ok() && !absl::IsNotFound(found.status())) return found.status();
    old = found.value_or(nullptr);
  }
  const auto encode = [&](Request& request) {
    if (old != nullptr) request.placement().stored.push_back(old.get());
    request.placement().stores = true;
    *request.message().mutable_create_index() = create;
    return absl::OkStatus();
  };
  return RunCall<RemoteIndex>(*cluster_, deadline, encode, [](Results results) {
    return RemoteIndex(
        ReferTo(results.session.shared_from_this(),
                results.request.response().create_index().index()));
  });
}

absl::StatusOr<RemoteIndex> Client::GetIndex(const std::string& name,
                                             absl::Duration timeout) const {
  REMUL_ASSIGN_OR_RETURN(const auto found, FindName(*cluster_, NameKind::kIndex,
                                                    name, After(timeout)));
  return RemoteIndex(std::static_pointer_cast<IndexRef>(found));
}

absl::StatusOr<std::vector<RemoteIndex>> Client::ListIndexes(
    const std::string& prefix, absl::Duration timeout) const {
  REMUL_ASSIGN_OR_RETURN(
      const auto found,
      ListNames(*cluster_, NameKind::kIndex, prefix, After(timeout)));
  std::vector<RemoteIndex> indexes;
  indexes.reserve(found.size());
  for (const auto& stored : found)
    indexes.emplace_back(std::static_pointer_cast<IndexRef>(stored));
  return indexes;
}

absl::Status Client::Upsert(const RemoteIndex& index,
                            std::span<const int64_t> ids,
                            const Operand& vectors,
                            const UpsertOptions& options) const {
  return Update(*cluster_, *index.index_, ids, &vectors, options).status();
}

absl::StatusOr<int64_t> Client::Remove(const RemoteIndex& index,
                                       std::span<const int64_t> ids,
                                       const ChangeOptions& options) const {
  return Update(*cluster_, *index.index_, {}, nullptr,
                {.remove = ids,
                 .if_generation = options.if_generation,
                 .timeout = options.timeout});
}

absl::StatusOr<FetchResult> Client::Fetch(const RemoteIndex& index,
                                          std::span<const int64_t> ids,
                                          absl::Duration timeout) const {
  return RunCall<FetchResult>(
      *cluster_, After(timeout),
      [&](Request& request) {
        return EncodeFetch(*index.index_, ids, request);
      },
      [](Results results) {
        return FetchResult{results.Take().array, results.Take().array};
      });
}

absl::StatusOr<std::vector<int64_t>> Client::ListIds(
    const RemoteIndex& index, int64_t first, int64_t count,
    absl::Duration timeout) const {
  return RunCall<std::vector<int64_t>>(
      *cluster_, After(timeout),
      [&](Request& request) {
        return EncodeListIds(*index.index_, first, count, request);
      },
      [count](Results results) {
        const Array ids = results.Take().array;
        const auto* begin = ids.data<int64_t>();
        return std::vector(begin, std::find(begin, begin + count, -1));
      });
}

absl::StatusOr<SearchResult> Client::Search(
    const RemoteIndex& index, const View& queries, int k,
    const SearchOptions& options) const {
  SearchCall<internal::PendingCall, IndexRef*, const SearchOptions&> call(
      index.index_.get(), queries, k, options);
  REMUL_RETURN_IF_ERROR(cluster_->Run(call));
  return std::move(call.result);
}

std::future<absl::StatusOr<SearchResult>> Client::Submit(
    RemoteIndex index, View queries, int k, SearchOptions options) const {
  std::promise<absl::StatusOr<SearchResult>> promise;
  auto future = promise.get_future();
  cluster_->submitted().Submit<SubmittedSearch<decltype(promise)>>(
      std::move(promise), std::move(index.index_), std::move(queries), k,
      std::move(options));
  return future;
}

void Client::Submit(RemoteIndex index, View queries, int k,
                    SearchOptions options, SearchCallback done) const {
  cluster_->submitted().Submit<SubmittedSearch<SearchCallback>>(
      std::move(done), std::move(index.index_), std::move(queries), k,
      std::move(options));
}

}  // namespace remul
