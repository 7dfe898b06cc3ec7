// An index's description is a remul.v1.IndexInfo. Its parts are a log: each
// removes some ids, and then adds or replaces some rows.

#include "server/service/durable/index.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/status_macros.h"
#include "server/service/durable/kinds.h"
#include "server/service/index/arguments.h"
#include "server/service/index/editor.h"

namespace remul::server {
namespace {

// Reading so many bytes takes about as long as starting on a part.
constexpr int64_t kPartCostBytes = 16 * kKiB;
// The log is written anew when it costs twice what that would, and this more.
constexpr int64_t kLogSlackBytes = 4 * kMiB;

// The tensors of a part, in their order.
std::vector<std::pair<std::string, Layout>> PartLayouts(
    const IndexFormat& format, int64_t removed, int64_t rows) {
  const auto list = [](DType dtype, int64_t count) {
    return *Layout::Create(dtype, Dims{count});
  };
  return {{"removed", list(DType::kI64, removed)},
          {"ids", list(DType::kI64, rows)},
          {"tags", list(DType::kI64, rows)},
          {"scales", list(DType::kF32, rows)},
          {"squares", list(DType::kF32, rows)},
          {"vectors", *Layout::Create(format.dtype, Dims{rows, format.dim})}};
}

int64_t PartCost(const IndexFormat& format, int64_t removed, int64_t rows) {
  return kPartCostBytes + 8 * removed +
         rows * (24 + format.dim * SizeOf(format.dtype));
}

template <typename T>
std::span<char> BytesOf(std::vector<T>& values) {
  return {reinterpret_cast<char*>(values.data()), values.size() * sizeof(T)};
}

bool InUse(const RowInfo& info) { return info.removed == RowInfo::kNever; }

template <typename T>
PartTensor::Writer FieldWriter(std::span<const RowRun> runs,
                               T RowInfo::*field) {
  return [=](Copier& /*copier*/, Copier::Stream sink) {
    std::vector<T> values;
    for (const auto& [segment, rows] : runs) {
      values.clear();
      for (const RowInfo& info :
           std::span(segment->rows).subspan(rows.begin, rows.size)) {
        if (InUse(info)) values.push_back(info.*field);
      }
      REMUL_RETURN_IF_ERROR(sink(BytesOf(values)));
    }
    return absl::OkStatus();
  };
}

PartTensor::Writer VectorWriter(std::span<const RowRun> runs,
                                const IndexFormat& format) {
  return [=](Copier& copier, Copier::Stream sink) {
    const size_t row_bytes = format.dim * SizeOf(format.dtype);
    for (const RowRun& run : runs) {
      const RowInfo* info = &run.segment->rows[run.rows.begin];
      const auto write = [&](std::span<char> rows) {
        size_t end = 0;
        for (size_t at = 0; at < rows.size(); at += row_bytes) {
          if (!InUse(*info++)) continue;
          if (end != at) std::memcpy(&rows[end], &rows[at], row_bytes);
          end += row_bytes;
        }
        return sink(rows.first(end));
      };
      REMUL_RETURN_IF_ERROR(
          copier.Fetch(run.segment->Vectors(run.rows, format.dim), write));
    }
    return absl::OkStatus();
  };
}

// Commits a part with the `rows` of `runs` that are in use.
absl::Status CommitPart(NameWriter& names, const Caller& caller, Swap& swap,
                        bool append, std::span<const int64_t> removed,
                        std::span<const RowRun> runs, int64_t rows) {
  const StoredIndex& index = *swap.entry.index;
  const auto save = [&](const Swap& /*swap*/, Record& record) {
    v1::IndexInfo description;
    Describe(index, description);
    description.clear_bytes();
    description.clear_devices();
    record.kind = kIndexKind;
    record.description = description.SerializeAsString();
    const PartTensor::Writer writers[] = {
        [=](Copier& /*copier*/, Copier::Stream sink) {
          std::vector ids(removed.begin(), removed.end());
          return sink(BytesOf(ids));
        },
        FieldWriter(runs, &RowInfo::id),
        FieldWriter(runs, &RowInfo::tag),
        FieldWriter(runs, &RowInfo::scale),
        FieldWriter(runs, &RowInfo::square),
        VectorWriter(runs, index.format)};
    std::vector<PartTensor> tensors;
    for (const auto& [key, layout] :
         PartLayouts(index.format, std::ssize(removed), rows))
      tensors.push_back({key, layout, {layout}, writers[tensors.size()]});
    return tensors;
  };
  REMUL_RETURN_IF_ERROR(names.Write(caller, {&swap, 1}, append, save));
  int64_t& logged = index.table->logged_bytes;
  logged =
      (append ? logged : 0) + PartCost(index.format, std::ssize(removed), rows);
  return absl::OkStatus();
}

// All of a part but its vectors.
struct PartHead {
  static absl::StatusOr<PartHead> Read(RecordReader& reader,
                                       const IndexFormat& format);

  std::vector<int64_t> removed;
  std::vector<int64_t> ids;
  std::vector<int64_t> tags;
  std::vector<float> scales;
  std::vector<float> squares;
};

absl::StatusOr<PartHead> PartHead::Read(RecordReader& reader,
                                        const IndexFormat& format) {
  REMUL_ASSIGN_OR_RETURN(const auto entries, reader.Tensors());
  const auto layout_of = [&](const std::string& name) {
    const auto found =
        std::ranges::find(entries, name, &Safetensors::Entry::name);
    return found == entries.end() ? std::nullopt : found->layout;
  };
  const std::optional<Layout> removed = layout_of("removed");
  const std::optional<Layout> ids = layout_of("ids");
  if (!removed || !ids || ids->elements() > reader.left() / format.dim ||
      !std::ranges::all_of(
          PartLayouts(format, removed->elements(), ids->elements()),
          [&](const auto& each) {
            return layout_of(each.first) == each.second;
          }))
    return reader.Damaged("it lacks the tensors of an index");

  const auto rows = static_cast<size_t>(ids->elements());
  PartHead head{std::vector<int64_t>(removed->elements()),
                std::vector<int64_t>(rows), std::vector<int64_t>(rows),
                std::vector<float>(rows), std::vector<float>(rows)};
  for (const std::span<char> bytes :
       {BytesOf(head.removed), BytesOf(head.ids), BytesOf(head.tags),
        BytesOf(head.scales), BytesOf(head.squares)}) {
    if (!bytes.empty()) REMUL_RETURN_IF_ERROR(reader.Read(bytes));
  }
  return head;
}

// For each row of the log, whether no later part removes or replaces it. So
// loading takes no more of the devices than the index had.
absl::StatusOr<std::vector<bool>> FindLiveRows(RecordReader reader,
                                               const IndexFormat& format) {
  absl::flat_hash_map<int64_t, size_t> latest;
  size_t rows = 0;
  while (true) {
    REMUL_ASSIGN_OR_RETURN(const bool more, reader.SkimToNextPart());
    if (!more) break;
    REMUL_ASSIGN_OR_RETURN(const PartHead head, PartHead::Read(reader, format));
    for (const int64_t id : head.removed) latest.erase(id);
    for (const int64_t id : head.ids) latest[id] = rows++;
  }
  std::vector<bool> live(rows);
  for (const auto& [id, row] : latest) live[row] = true;
  return live;
}

// Gives the editor the live ones of a part's rows. `expected` counts them and
// those of the later parts.
absl::Status LoadRows(RecordReader& reader, const IndexFormat& format,
                      const PartHead& head,
                      std::vector<bool>::const_iterator live, int64_t& expected,
                      IndexEditor& editor) {
  const int64_t row_bytes = format.dim * SizeOf(format.dtype);
  const int64_t pitch = format.pitch();
  int64_t next = 0;
  std::vector<char> buffer;
  const auto fill = [&](const IndexEditor::NewRows& rows) {
    for (int64_t done = 0; done < rows.range.size;) {
      // At least so many more are there, live or not.
      const int64_t count = rows.range.size - done;
      const bool in_place =
          pitch == row_bytes &&
          std::all_of(live + next, live + next + count, std::identity());
      if (!in_place) buffer.resize(count * row_bytes);
      char* const read =
          in_place ? reinterpret_cast<char*>(rows.vectors + done * pitch)
                   : buffer.data();
      REMUL_RETURN_IF_ERROR(
          reader.Read({read, static_cast<size_t>(count * row_bytes)}));
      for (int64_t i = 0; i < count; ++i, ++next) {
        if (!live[next]) continue;
        std::byte* const to = rows.vectors + done * pitch;
        rows.infos[done++] = {.scale = head.scales[next],
                              .square = head.squares[next],
                              .tag = head.tags[next],
                              .id = head.ids[next]};
        if (in_place) continue;
        std::memcpy(to, read + i * row_bytes, row_bytes);
        std::memset(to + row_bytes, 0, pitch - row_bytes);
      }
    }
    return absl::OkStatus();
  };
  const int64_t count = std::count(live, live + std::ssize(head.ids), true);
  return editor.Append(count, std::exchange(expected, expected - count), fill);
}

}  // namespace

absl::Status CommitWholeIndex(NameWriter& names, const Caller& caller,
                              Swap& swap) {
  std::vector<RowRun> runs;
  for (const auto& segment : swap.entry.index->table->segments)
    runs.push_back({segment.get(), {0, segment->size()}});
  return CommitPart(names, caller, swap, /*append=*/false, {}, runs,
                    swap.entry.index->rows);
}

absl::Status CommitIndexChange(NameWriter& names, const Caller& caller,
                               Swap& swap, std::span<const int64_t> removed,
                               std::span<const RowRun> added) {
  const StoredIndex& index = *swap.entry.index;
  int64_t rows = 0;
  for (const RowRun& run : added) rows += run.rows.size;
  if (swap.entry.on_disk &&
      index.table->logged_bytes +
              PartCost(index.format, std::ssize(removed), rows) >
          2 * PartCost(index.format, 0, index.rows) + kLogSlackBytes) {
    absl::Status status = CommitWholeIndex(names, caller, swap);
    // The disk may still have room for the change alone.
    if (!absl::IsResourceExhausted(status)) return status;
  }
  return CommitPart(names, caller, swap, /*append=*/true, removed, added, rows);
}

absl::StatusOr<NameEntry> LoadIndex(Loading& loading) {
  RecordReader& reader = loading.reader;
  Store& store = loading.store;
  v1::IndexInfo description;
  const bool parsed = description.ParseFromString(loading.record.description);
  const absl::StatusOr<IndexFormat> format = DecodeFormat(
      description.dim(), description.metric(), description.data_type());
  if (!parsed || !format.ok()) return reader.Damaged("it has no proper format");

  REMUL_ASSIGN_OR_RETURN(RecordReader skimmer,
                         loading.folder.Read(loading.record));
  REMUL_ASSIGN_OR_RETURN(const std::vector<bool> live,
                         FindLiveRows(std::move(skimmer), *format));
  int64_t expected = description.rows();
  // If not, the parts are read only to find the one to blame.
  const bool adds_up = std::count(live.begin(), live.end(), true) == expected;

  REMUL_ASSIGN_OR_RETURN(const auto empty,
                         NewIndex(*format, store, loading.tenant));
  IndexEditor editor(store, loading.copier, loading.tenant, empty);
  for (auto next = live.begin();;) {
    REMUL_ASSIGN_OR_RETURN(const bool more, reader.NextPart());
    if (!more) break;
    REMUL_ASSIGN_OR_RETURN(const PartHead head,
                           PartHead::Read(reader, *format));
    const int64_t rows = std::ssize(head.ids);
    if (rows > live.end() - next) return reader.Damaged("it has just changed");
    if (adds_up)
      REMUL_RETURN_IF_ERROR(
          LoadRows(reader, *format, head, next, expected, editor));
    next += rows;
    empty->table->logged_bytes +=
        PartCost(*format, std::ssize(head.removed), rows);
  }
  if (!adds_up) return reader.Damaged("it has the wrong number of rows");
  REMUL_ASSIGN_OR_RETURN(auto index, editor.Finish());
  editor.Keep();
  return NameEntry{.index = std::move(index)};
}

}  // namespace remul::server
