#include "server/service/index/editor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/status_macros.h"
#include "server/service/index/segments.h"

namespace remul::server {
namespace {

constexpr int64_t kChunkBytes = 2 * kMiB;
// Rewriting so many marks costs about as much as one more copy.
constexpr int64_t kMostGap = 2048;
constexpr int kCopiesInAJob = 64;

// A packed view of `memory` with the type and shape of `like`.
View Staged(const View& like, const std::shared_ptr<std::byte>& memory,
            int64_t offset = 0) {
  return {*Layout::Create(like.layout.dtype(), like.layout.shape()),
          {.host = {memory, memory.get() + offset}}};
}

}  // namespace

IndexEditor::IndexEditor(Store& store, Copier& copier, Tenant tenant,
                         std::shared_ptr<const StoredIndex> latest)
    : store_(store),
      copier_(copier),
      tenant_(tenant),
      latest_(std::move(latest)),
      table_(*latest_->table),
      old_segments_(table_.segments.size()) {}

IndexEditor::~IndexEditor() {
  if (kept_) return;
  // The next change writes the same places.
  copier_.Wait().IgnoreError();
  for (const auto& [segment, rows] : added()) {
    for (int64_t row = rows.begin; row < rows.end(); ++row)
      table_.places.erase(segment->rows[row].id);
  }
  for (const RowPlace place : removed_) {
    --place.segment->removed;
    place.info().removed = RowInfo::kNever;
    table_.places[place.info().id] = place;
  }
  table_.segments.resize(old_segments_);
  if (old_segments_ > 0)
    table_.segments.back()->rows.resize(table_.segments.back()->kept);
}

bool IndexEditor::Remove(int64_t id) {
  const auto found = table_.places.find(id);
  if (found == table_.places.end()) return false;
  MarkRemoved(found->second);
  table_.places.erase(found);
  return true;
}

void IndexEditor::MarkRemoved(RowPlace place) {
  place.info().removed = latest_->version + 1;
  ++place.segment->removed;
  removed_.push_back(place);
}

absl::Status IndexEditor::Append(
    int64_t count, int64_t expected,
    absl::FunctionRef<absl::Status(const NewRows&)> fill) {
  const IndexFormat& format = latest_->format;
  auto& segments = table_.segments;
  for (int64_t done = 0; done < count;) {
    if (segments.empty() || segments.back().get() == vacated_ ||
        segments.back()->size() == segments.back()->capacity()) {
      REMUL_ASSIGN_OR_RETURN(
          auto segment, NewSegment(store_, tenant_, *latest_, expected - done));
      segments.push_back(std::move(segment));
    }
    Segment& tail = *segments.back();
    const Range rows{tail.size(),
                     std::min({count - done, tail.capacity() - tail.size(),
                               kChunkBytes / RowBytes(format)})};
    REMUL_ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> staged,
                           store_.staging.Take(rows.size * RowBytes(format)));
    const int64_t infos_offset = rows.size * format.pitch();
    const std::span infos(
        reinterpret_cast<RowInfo*>(staged.get() + infos_offset), rows.size);
    std::ranges::fill(infos, RowInfo());
    REMUL_RETURN_IF_ERROR(fill({{done, rows.size}, staged.get(), infos}));

    for (const RowInfo& info : infos) {
      const RowPlace place{&tail, tail.size()};
      tail.rows.push_back(info);
      const auto [entry, is_new] = table_.places.try_emplace(info.id, place);
      if (!is_new) MarkRemoved(std::exchange(entry->second, place));
    }
    JobBuilder builder = copier_.NewJob(tail.device());
    const View vectors =
        tail.Vectors(rows, format.pitch() / SizeOf(format.dtype));
    REMUL_RETURN_IF_ERROR(builder.AddCopy(Staged(vectors, staged), vectors));
    REMUL_RETURN_IF_ERROR(builder.AddCopy(
        Staged(tail.Infos(rows), staged, infos_offset), tail.Infos(rows)));
    REMUL_RETURN_IF_ERROR(copier_.Start(std::move(builder)));
    done += rows.size;
  }
  return absl::OkStatus();
}

absl::Status IndexEditor::Vacate(const Segment& segment) {
  vacated_ = &segment;
  const int64_t pitch = latest_->format.pitch();
  int64_t left = segment.size() - segment.removed;
  if (left == 0) return absl::OkStatus();
  int64_t first = 0;
  std::vector<int64_t> live;
  const auto move_chunk = [&](std::span<char> vectors) {
    live.clear();
    const int64_t count = std::ssize(vectors) / pitch;
    for (int64_t i = 0; i < count; ++i) {
      if (segment.rows[first + i].removed == RowInfo::kNever) live.push_back(i);
    }
    absl::Status status =
        Append(std::ssize(live), left, [&](const NewRows& rows) {
          for (int64_t i = 0; i < rows.range.size; ++i) {
            const int64_t row = live[rows.range.begin + i];
            rows.infos[i] = segment.rows[first + row];
            std::memcpy(rows.vectors + i * pitch, &vectors[row * pitch], pitch);
          }
          return absl::OkStatus();
        });
    first += count;
    left -= std::ssize(live);
    return status;
  };
  return copier_.Fetch(segment.Vectors({0, segment.size()},
                                       pitch / SizeOf(latest_->format.dtype)),
                       move_chunk);
}

std::vector<RowRun> IndexEditor::added() const {
  std::vector<RowRun> runs;
  for (const auto& segment : table_.segments) {
    if (segment->size() > segment->kept)
      runs.push_back(
          {segment.get(), {segment->kept, segment->size() - segment->kept}});
  }
  return runs;
}

absl::Status IndexEditor::WriteRemovals() {
  // They stay stale until the version is kept.
  std::vector<RowPlace>& places = table_.stale;
  std::ranges::copy_if(
      removed_, std::back_inserter(places),
      [&](RowPlace place) { return place.segment != vacated_; });
  std::ranges::sort(places);
  places.erase(std::unique(places.begin(), places.end()), places.end());
  const std::vector<RowRun> runs = RunsOver(places, kMostGap);
  for (auto run = runs.begin(); run != runs.end();) {
    const Segment& segment = *run->segment;
    JobBuilder builder = copier_.NewJob(segment.device());
    for (int i = 0;
         i < kCopiesInAJob && run != runs.end() && run->segment == &segment;
         ++i, ++run) {
      const Range rows = run->rows;
      REMUL_ASSIGN_OR_RETURN(
          const std::shared_ptr<std::byte> staged,
          store_.staging.Take(rows.size * int64_t{sizeof(uint64_t)}));
      for (int64_t row = 0; row < rows.size; ++row)
        reinterpret_cast<uint64_t*>(staged.get())[row] =
            segment.rows[rows.begin + row].removed;
      const View marks = segment.Removals(rows);
      REMUL_RETURN_IF_ERROR(builder.AddCopy(Staged(marks, staged), marks));
    }
    REMUL_RETURN_IF_ERROR(copier_.Start(std::move(builder)));
  }
  return copier_.Wait();
}

std::shared_ptr<const IndexShard> IndexEditor::ShardOn(int device) const {
  auto shard = std::make_shared<IndexShard>(
      IndexShard{.format = latest_->format, .device = device});
  int64_t position = 0;
  for (const auto& segment : table_.segments) {
    if (segment->device() != device || segment.get() == vacated_) continue;
    shard->segments.push_back(
        {segment->vectors->buffer()->data(),
         reinterpret_cast<const RowInfo*>(segment->infos->buffer()->data()),
         position, position + segment->capacity()});
    position += segment->capacity();
    shard->memory.insert(shard->memory.end(),
                         {segment->vectors, segment->infos});
  }
  return shard;
}

absl::StatusOr<std::shared_ptr<const StoredIndex>> IndexEditor::Finish() {
  REMUL_RETURN_IF_ERROR(WriteRemovals());
  auto next = std::make_shared<StoredIndex>(
      StoredIndex{.format = latest_->format,
                  .version = latest_->version + 1,
                  .rows = std::ssize(table_.places),
                  .table = latest_->table});
  std::vector<int64_t> rows(store_.heaps.size());
  for (const auto& segment : table_.segments) {
    if (segment.get() == vacated_) continue;
    rows[segment->device()] += segment->size();
    next->bytes += segment->capacity() * RowBytes(next->format);
  }
  const bool same_segments =
      vacated_ == nullptr && table_.segments.size() == old_segments_;
  for (int device = 0; device < std::ssize(rows); ++device) {
    if (rows[device] == 0) continue;
    next->parts.push_back({same_segments
                               ? latest_->parts[next->parts.size()].shard
                               : ShardOn(device),
                           rows[device]});
  }
  return next;
}

void IndexEditor::Keep() {
  kept_ = true;
  table_.stale = std::vector<RowPlace>();
  std::erase_if(table_.segments,
                [&](const auto& segment) { return segment.get() == vacated_; });
  for (const auto& segment : table_.segments) segment->kept = segment->size();
  // A hash map does not shrink by itself.
  if (table_.places.size() < table_.places.capacity() / 8)
    table_.places.rehash(0);
}

}  // namespace remul::server
