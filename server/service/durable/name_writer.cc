#include "server/service/durable/name_writer.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "server/service/durable/committer.h"
#include "server/service/durable/kinds.h"

namespace remul::server {
namespace {

// The most that one part, and all those of one change, put in the manifest.
// They are in memory until they have been committed.
constexpr int64_t kSmallPartBytes = 128 * kKiB;
constexpr int64_t kSmallPartsBytes = 4 * kMiB;
// After this many small parts, an append writes their rows again with its own.
// The result is merged once more while it has less than kMergedPartBytes.
constexpr int64_t kMostSmallParts = 64;
constexpr int64_t kMergedPartBytes = kMiB;

int64_t WallMicroseconds(Time expiry) {
  if (expiry == Time::max()) return 0;
  return absl::ToUnixMicros(absl::Now() +
                            absl::FromChrono(expiry - Clock::now()));
}

// Gives the edit its part, and the rest of its record.
absl::Status Save(const Swap& swap, NameWriter::Saver save,
                  int64_t most_in_manifest, PartStore& parts, Copier& copier,
                  Edit& edit) {
  edit.record.expires_us = WallMicroseconds(swap.entry.expiry);
  REMUL_ASSIGN_OR_RETURN(const std::vector<PartTensor> tensors,
                         save(swap, edit.record));
  std::vector<std::pair<std::string, Layout>> layouts;
  layouts.reserve(tensors.size());
  for (const PartTensor& tensor : tensors)
    layouts.emplace_back(tensor.key, tensor.layout);
  REMUL_ASSIGN_OR_RETURN(PartWriter writer,
                         parts.NewPart(layouts, most_in_manifest));
  const auto sink = [&](std::span<char> bytes) {
    return writer.Write({bytes.data(), bytes.size()});
  };
  for (const PartTensor& tensor : tensors) {
    const Source& source = tensor.matrix.source;
    REMUL_RETURN_IF_ERROR(tensor.writer ? tensor.writer(copier, sink)
                          : source.tensor != nullptr
                              ? copier.Fetch(tensor.matrix, sink)
                              : writer.Write(source.bytes));
  }
  REMUL_ASSIGN_OR_RETURN(edit.part, std::move(writer).Finish());
  return absl::OkStatus();
}

}  // namespace

struct NameWriter::Disk {
  Disk(std::unique_ptr<DataFolder> opened, NameTable& names,
       const TenantTable& tenants)
      : folder(std::move(opened)), committer(*folder, names, tenants) {}

  const std::unique_ptr<DataFolder> folder;
  Committer committer;
  std::atomic<int> writing = 0;
  std::atomic<bool> expiring = false;
  // Apart, so that no small change waits for a large one's file. As many share
  // a commit as there are threads.
  ThreadPool small_changes{16};
  ThreadPool large_changes{4};
};

NameWriter::NameWriter(Store& store, Scheduler& scheduler,
                       const TenantTable& tenants)
    : store_(store), scheduler_(scheduler), tenants_(tenants) {}

NameWriter::~NameWriter() = default;

void NameWriter::UseFolder(std::unique_ptr<DataFolder> folder) {
  disk_ = std::make_unique<Disk>(std::move(folder), store_.names, tenants_);
  has_folder_ = true;
}

int64_t NameWriter::disk_bytes() const {
  return disk_->folder->parts().bytes();
}

bool NameWriter::Busy() const { return has_folder() && disk_->writing > 0; }

ThreadPool* NameWriter::PoolFor(int64_t bytes) {
  if (!has_folder()) return nullptr;
  return bytes <= kMiB / 2 ? &disk_->small_changes : &disk_->large_changes;
}

absl::Status NameWriter::Commit(const Caller& caller, std::span<Swap> swaps) {
  return Write(
      caller, swaps, /*append=*/false, [](const Swap& swap, Record& record) {
        const NameEntry& entry = swap.entry;
        return entry.kind() == NameKind::kProgram
                   ? SaveProgram(*entry.program, swap.definition, record)
                   : SaveTensor(entry.tensor, 0, record);
      });
}

absl::Status NameWriter::Append(const Caller& caller, Swap& swap,
                                int64_t old_rows) {
  const auto write_from = [&](int64_t row) {
    return Write(caller, {&swap, 1}, /*append=*/true,
                 [&](const Swap& longer, Record& record) {
                   return SaveTensor(longer.entry.tensor, row, record);
                 });
  };
  const Layout& layout = swap.entry.tensor->layout();
  const int64_t rows = layout.shape()[0];
  const auto bytes_from = [&](int64_t row) {
    return layout.bytes() / std::max<int64_t>(rows, 1) * (rows - row);
  };
  SmallParts& small = swap.entry.small_parts;
  if (!swap.entry.on_disk || bytes_from(old_rows) > kSmallPartBytes) {
    small = {};
  } else if (small.count < kMostSmallParts) {
    if (small.count++ == 0) small.first_row = old_rows;
  } else {
    swap.replaced_parts = small.count;
    small.count = bytes_from(small.first_row) < kMergedPartBytes ? 1 : 0;
    absl::Status merged = write_from(small.first_row);
    if (!absl::IsResourceExhausted(merged)) return merged;
    // The new rows alone may still fit.
    swap.replaced_parts = 0;
    small = {};
  }
  return write_from(old_rows);
}

absl::Status NameWriter::Write(const Caller& caller, std::span<Swap> swaps,
                               bool append, Saver save) {
  if (!has_folder()) {
    for (Swap& swap : swaps) swap.entry.on_disk = false;
    return store_.names.Commit(caller.tenant, swaps);
  }
  ++disk_->writing;
  const absl::Cleanup written = [this] { --disk_->writing; };
  const std::string tenant = tenants_.NameOf(caller.tenant);
  Copier copier(store_, scheduler_, caller);
  Change change{.caller = caller, .swaps = swaps};
  int64_t room = kSmallPartsBytes;
  for (const Swap& swap : swaps) {
    Edit& edit = change.edits.emplace_back();
    edit.record = {tenant, swap.entry.name};
    if (!swap.entry.on_disk) continue;
    edit.action = append ? Edit::Action::kAppend : Edit::Action::kReplace;
    edit.replaced_parts = swap.replaced_parts;
    const absl::Status saved = Save(swap, save, std::min(room, kSmallPartBytes),
                                    disk_->folder->parts(), copier, edit);
    if (!saved.ok()) return NotWritten(swap.entry.name, saved);
    room -= std::ssize(edit.part->data);
  }
  return disk_->committer.Commit(change);
}

absl::Status NameWriter::Remove(const Caller& caller, const std::string& name,
                                uint64_t generation) {
  if (!has_folder())
    return store_.names.Remove(caller.tenant, name, generation);
  ++disk_->writing;
  const absl::Cleanup written = [this] { --disk_->writing; };
  Change change{.caller = caller, .generation = generation};
  change.edits.push_back({.record = {tenants_.NameOf(caller.tenant), name}});
  return disk_->committer.Commit(change);
}

void NameWriter::Expire(Time now) {
  if (!has_folder()) {
    store_.names.Expire(now);
  } else if (store_.names.FirstExpiry() <= now &&
             !disk_->expiring.exchange(true)) {
    disk_->small_changes.Post([&disk = *disk_] {
      disk.committer.Expire(Clock::now());
      disk.expiring = false;
    });
  }
}

}  // namespace remul::server
