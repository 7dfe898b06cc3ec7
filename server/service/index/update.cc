#include "server/service/index/update.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/backend/cpu/search_vectors.h"
#include "server/core/field.h"
#include "server/service/durable/index.h"
#include "server/service/index/arguments.h"
#include "server/service/index/compaction.h"
#include "server/service/index/editor.h"

namespace remul::server {
namespace {

absl::StatusOr<std::vector<int64_t>> ReadIds(const char* field,
                                             const std::optional<View>& view,
                                             Copier& copier) {
  if (!view) return std::vector<int64_t>();
  REMUL_ASSIGN_OR_RETURN(std::vector<int64_t> ids,
                         ReadIntegers(*view, &copier));
  const bool rising =
      std::ranges::adjacent_find(ids, std::greater_equal()) == ids.end();
  absl::flat_hash_map<int64_t, size_t> rows;
  for (size_t row = 0; row < ids.size(); ++row) {
    if (ids[row] < 0) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s: row %d is %d, but ids are 0 or more", field, row, ids[row]));
    }
    if (rising) continue;
    if (const auto [first, is_new] = rows.emplace(ids[row], row); !is_new) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s: row %d repeats the id %d of row %d; give each once", field, row,
          ids[row], first->second));
    }
  }
  return ids;
}

absl::Status AppendRows(const IndexUpdate& update, std::span<const int64_t> ids,
                        const IndexFormat& format, Copier& copier,
                        IndexEditor& editor) {
  std::vector<int64_t> tags;
  if (update.tags) {
    REMUL_ASSIGN_OR_RETURN(tags, ReadIntegers(*update.tags, &copier));
  }
  const auto fill = [&](const IndexEditor::NewRows& rows) {
    return ReadVectors("vectors", *update.vectors, rows.range, &copier,
                       [&](int64_t i, std::span<float> values) {
                         RowInfo& info = rows.infos[i];
                         info.id = ids[rows.range.begin + i];
                         if (update.tags) info.tag = tags[rows.range.begin + i];
                         return EncodeVector(format, values,
                                             rows.vectors + i * format.pitch(),
                                             info);
                       });
  };
  return editor.Append(std::ssize(ids), std::ssize(ids), fill);
}

}  // namespace

absl::StatusOr<IndexUpdate> IndexUpdate::Decode(
    const v1::UpdateIndexRequest& request, Decoder& decoder) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  IndexUpdate update;
  if (request.has_remove()) {
    REMUL_ASSIGN_OR_RETURN(update.remove,
                           DecodeIntegers("remove", request.remove(), decoder));
  }
  if (!request.has_ids() && !request.has_vectors() && !request.has_tags())
    return update;
  REMUL_ASSIGN_OR_RETURN(update.ids,
                         DecodeIntegers("ids", request.ids(), decoder));
  REMUL_ASSIGN_OR_RETURN(update.vectors,
                         DecodeVectors("vectors", request.vectors(), decoder));
  if (request.has_tags()) {
    REMUL_ASSIGN_OR_RETURN(update.tags,
                           DecodeIntegers("tags", request.tags(), decoder));
  }
  const int64_t count = update.ids->layout.elements();
  for (const auto& [field, view] : {std::pair("vectors", &update.vectors),
                                    std::pair("tags", &update.tags)}) {
    if (!*view || (*view)->layout.shape()[0] == count) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("%s has %d rows but ids has %d; give one for each id",
                        field, (*view)->layout.shape()[0], count));
  }
  return update;
}

absl::StatusOr<int64_t> IndexUpdate::Apply(NameEntry& entry,
                                           const Caller& caller, Store& store,
                                           Scheduler& scheduler,
                                           NameWriter& names) const {
  const IndexFormat format = entry.index->format;
  if (vectors) REMUL_RETURN_IF_ERROR(CheckWidth("vectors", *vectors, format));
  Copier copier(store, scheduler, caller);
  REMUL_ASSIGN_OR_RETURN(std::vector<int64_t> removed,
                         ReadIds("remove", remove, copier));
  REMUL_ASSIGN_OR_RETURN(const std::vector<int64_t> added,
                         ReadIds("ids", ids, copier));
  const auto publish = [&](const std::shared_ptr<const StoredIndex>& moved) {
    return store.names.MoveIndex(caller.tenant, entry, moved);
  };
  const Compactor compactor{store, copier, caller.tenant, entry.index, publish};
  REMUL_RETURN_IF_ERROR(compactor.MakeRoom(std::ssize(added)));
  {
    IndexEditor editor(store, copier, caller.tenant, entry.index);
    std::erase_if(removed, [&](int64_t id) { return !editor.Remove(id); });
    if (removed.empty() && added.empty()) return 0;
    REMUL_RETURN_IF_ERROR(AppendRows(*this, added, format, copier, editor));
    Swap swap{entry, entry.generation};
    REMUL_ASSIGN_OR_RETURN(swap.entry.index, editor.Finish());
    // A caller that has given up takes the change to be missing.
    REMUL_RETURN_IF_ERROR(caller.Check(Clock::now()));
    const absl::Status committed =
        CommitIndexChange(names, caller, swap, removed, editor.added());
    if (absl::IsFailedPrecondition(committed))
      return absl::NotFoundError(absl::StrFormat(
          "name is %s, which was deleted or replaced during the change",
          Quoted(entry.name)));
    REMUL_RETURN_IF_ERROR(committed);
    editor.Keep();
    entry = std::move(swap.entry);
  }
  compactor.Tidy();
  return std::ssize(removed);
}

}  // namespace remul::server
