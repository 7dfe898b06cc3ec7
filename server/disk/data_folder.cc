#include "server/disk/data_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace remul::server {
namespace {

constexpr int64_t kFormat = 1;
// "reml".
constexpr int64_t kApplicationId = 0x72656d6c;

constexpr char kSettings[] = R"(
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = FULL;
  PRAGMA journal_size_limit = 8388608;
  PRAGMA secure_delete = OFF;
  PRAGMA temp_store = MEMORY;
)";

constexpr char kSchema[] = R"(
  BEGIN;
  PRAGMA application_id = %d;
  PRAGMA user_version = %d;
  CREATE TABLE counters (generation INTEGER NOT NULL);
  INSERT INTO counters VALUES (0);
  CREATE TABLE names (
    id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, name TEXT NOT NULL,
    kind TEXT NOT NULL, generation INTEGER NOT NULL,
    expires_us INTEGER NOT NULL, device INTEGER NOT NULL,
    parts_checksum INTEGER NOT NULL, checksum INTEGER NOT NULL,
    description BLOB NOT NULL, UNIQUE (tenant, name));
  CREATE TABLE parts (
    id INTEGER PRIMARY KEY, name_id INTEGER NOT NULL, bytes INTEGER NOT NULL,
    checksum INTEGER NOT NULL, file INTEGER, data BLOB);
  CREATE INDEX parts_by_name ON parts (name_id);
  COMMIT;
)";

// `row` has all the columns of `names`.
Record RecordOf(const Database::Rows& row) {
  return {.tenant = std::string(row.Bytes(1)),
          .name = std::string(row.Bytes(2)),
          .kind = std::string(row.Bytes(3)),
          .generation = row.Integer(4),
          .expires_us = row.Integer(5),
          .device = row.Integer(6),
          .description = std::string(row.Bytes(9)),
          .parts_checksum = row.Integer(7),
          .id = row.Integer(0),
          .checksum = row.Integer(8)};
}

absl::Status MakeFolder(const std::filesystem::path& path) {
  if (mkdir(path.c_str(), 0700) == 0) return Sync(path / "..");
  return errno == EEXIST ? absl::OkStatus() : DiskError(errno, "make it");
}

absl::StatusOr<UniqueFd> Lock(const std::filesystem::path& path) {
  UniqueFd fd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!fd.valid()) return DiskError(errno, "write there");
  if (flock(fd.get(), LOCK_EX | LOCK_NB) == 0) return fd;
  if (errno != EWOULDBLOCK) return DiskError(errno, "lock it");
  return absl::FailedPreconditionError(
      "another daemon is using it; give each its own folder");
}

absl::Status InManifest(const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(),
          absl::StrFormat("%s%s: %s", kManifest,
                          absl::IsDataLoss(status) ? " is damaged" : "",
                          status.message())};
}

}  // namespace

absl::StatusOr<std::unique_ptr<DataFolder>> DataFolder::Open(
    const std::filesystem::path& path, int64_t limit) {
  std::unique_ptr<DataFolder> folder(new DataFolder(path, limit));
  REMUL_RETURN_IF_ERROR(MakeFolder(path));
  REMUL_ASSIGN_OR_RETURN(folder->lock_, Lock(path / "lock"));
  REMUL_RETURN_IF_ERROR(MakeFolder(folder->parts_.folder()));
  REMUL_ASSIGN_OR_RETURN(std::vector<int64_t> files,
                         folder->parts_.ListFiles());
  REMUL_RETURN_IF_ERROR(
      InManifest(folder->OpenManifest(path / kManifest, !files.empty())));
  REMUL_RETURN_IF_ERROR(Sync(path));
  REMUL_RETURN_IF_ERROR(InManifest(folder->CountParts(std::move(files))));
  return folder;
}

absl::Status DataFolder::OpenManifest(const std::filesystem::path& path,
                                      bool has_files) {
  // A daemon that was killed may have left a commit that is not on the disk.
  // What is served from now on, or deleted, must not depend on such a one.
  const std::string log = path.string() + "-wal";
  if (access(log.c_str(), F_OK) == 0) REMUL_RETURN_IF_ERROR(Sync(log));
  // SQLite would delete the log of an empty database.
  struct stat status {};
  const bool empty = stat(path.c_str(), &status) != 0 || status.st_size == 0;
  if (empty &&
      (has_files || (stat(log.c_str(), &status) == 0 && status.st_size > 0)))
    return absl::DataLossError(
        "it is missing or empty, but the folder has data");
  // And it would let everyone read a new one.
  if (!UniqueFd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)).valid())
    return DiskError(errno, "open it");

  REMUL_ASSIGN_OR_RETURN(manifest_, Database::Open(path));
  REMUL_RETURN_IF_ERROR(manifest_.RunScript("PRAGMA locking_mode = EXCLUSIVE"));
  REMUL_ASSIGN_OR_RETURN(const int64_t application,
                         manifest_.Integer("PRAGMA application_id"));
  REMUL_ASSIGN_OR_RETURN(const int64_t format,
                         manifest_.Integer("PRAGMA user_version"));
  if (application == kApplicationId && format > kFormat) {
    return absl::FailedPreconditionError(
        absl::StrFormat("it has format %d, but this release reads only format "
                        "%d; use a newer one",
                        format, kFormat));
  }
  if (application == kApplicationId && format == kFormat)
    return manifest_.RunScript(kSettings);
  REMUL_ASSIGN_OR_RETURN(
      const int64_t tables,
      manifest_.Integer("SELECT count(*) FROM sqlite_master"));
  if (tables != 0 || has_files)
    return absl::DataLossError("it is not remul's list of names");
  REMUL_RETURN_IF_ERROR(manifest_.RunScript("PRAGMA auto_vacuum = FULL"));
  REMUL_RETURN_IF_ERROR(manifest_.RunScript(kSettings));
  return manifest_.RunScript(
      absl::StrFormat(kSchema, kApplicationId, kFormat).c_str());
}

absl::Status DataFolder::CountParts(std::vector<int64_t> files) {
  // Queries of a damaged tree can leave rows out without an error.
  REMUL_ASSIGN_OR_RETURN(
      const int64_t faults,
      manifest_.Integer("SELECT count(*) FROM pragma_integrity_check(1) "
                        "WHERE integrity_check <> 'ok'"));
  if (faults != 0)
    return absl::DataLossError("it fails SQLite's integrity check");
  REMUL_ASSIGN_OR_RETURN(last_generation_,
                         manifest_.Integer("SELECT generation FROM counters"));
  REMUL_ASSIGN_OR_RETURN(Database::Rows rows,
                         manifest_.Query("SELECT bytes, file FROM parts"));
  absl::flat_hash_set<int64_t> listed;
  int64_t bytes = 0;
  int64_t last_file = 0;
  while (true) {
    REMUL_ASSIGN_OR_RETURN(const bool found, rows.Next());
    if (!found) break;
    bytes += std::clamp<int64_t>(rows.Integer(0), 0, PartStore::kMostPartBytes);
    listed.insert(rows.Integer(1));
    last_file = std::max(last_file, rows.Integer(1));
  }
  for (const int64_t file : files) last_file = std::max(last_file, file);
  parts_.Resume(bytes, last_file);
  std::erase_if(files, [&](int64_t file) { return listed.contains(file); });
  leftovers_ = std::move(files);
  return absl::OkStatus();
}

void DataFolder::DeleteLeftovers() {
  for (const int64_t file : std::exchange(leftovers_, {}))
    unlink(parts_.PathOf(file).c_str());
}

absl::StatusOr<std::vector<Record>> DataFolder::Records() {
  REMUL_ASSIGN_OR_RETURN(Database::Rows rows,
                         manifest_.Query("SELECT * FROM names ORDER BY id"));
  std::vector<Record> records;
  while (true) {
    REMUL_ASSIGN_OR_RETURN(const bool found, rows.Next());
    if (!found) return records;
    records.push_back(RecordOf(rows));
  }
}

absl::StatusOr<RecordReader> DataFolder::Read(const Record& record) {
  REMUL_ASSIGN_OR_RETURN(
      Database::Rows rows,
      manifest_.Query("SELECT bytes, checksum, file, data FROM parts "
                      "WHERE name_id = ? ORDER BY id",
                      {record.id}));
  return RecordReader(parts_, std::move(rows), record.parts_checksum);
}

absl::StatusOr<int64_t> DataFolder::Find(const std::string& tenant,
                                         const std::string& name) {
  return manifest_.Integer("SELECT id FROM names WHERE tenant = ? AND name = ?",
                           {tenant, name});
}

absl::Status DataFolder::Commit(std::span<Edit* const> edits) {
  absl::Status status = Transact(edits);
  if (status.ok()) {
    for (Edit* edit : edits) {
      if (edit->part != nullptr) edit->part->Keep();
    }
    return status;
  }
  manifest_.RunScript("ROLLBACK").IgnoreError();
  for (Edit* edit : edits) {
    for (const auto& part : std::exchange(edit->obsolete, {})) part->Keep();
    // The whole commit may be in the log, where a restart would find it. So its
    // files stay until another has overwritten it.
    if (edit->part == nullptr) continue;
    uncertain_.emplace_back(edit->part->bytes, edit->part->file);
    edit->part->Keep();
  }
  failed_ = true;
  if (!Transact({}).ok()) manifest_.RunScript("ROLLBACK").IgnoreError();
  return status;
}

absl::Status DataFolder::Transact(std::span<Edit* const> edits) {
  REMUL_RETURN_IF_ERROR(manifest_.RunScript("BEGIN"));
  int64_t generation = 0;
  for (Edit* edit : edits) {
    if (edit->action != Edit::Action::kAppend)
      REMUL_RETURN_IF_ERROR(Remove(*edit));
    if (edit->action == Edit::Action::kRemove) continue;
    REMUL_RETURN_IF_ERROR(AddPart(*edit));
    generation = std::max(generation, edit->record.generation);
  }
  // After a failure even an empty commit has to write.
  if (generation != 0 || failed_) {
    last_generation_ = std::max(last_generation_ + 1, generation);
    REMUL_RETURN_IF_ERROR(manifest_.Run("UPDATE counters SET generation = ?",
                                        {last_generation_}));
  }
  REMUL_RETURN_IF_ERROR(manifest_.RunScript("COMMIT"));
  failed_ = false;
  for (const auto& [bytes, file] : std::exchange(uncertain_, {}))
    const Part dropped(parts_, bytes, file);
  return absl::OkStatus();
}

absl::Status DataFolder::Remove(Edit& edit) {
  REMUL_ASSIGN_OR_RETURN(const int64_t id,
                         Find(edit.record.tenant, edit.record.name));
  if (id == 0) return absl::OkStatus();
  REMUL_ASSIGN_OR_RETURN(
      Database::Rows rows,
      manifest_.Query("SELECT total(bytes), file FROM parts WHERE name_id = ? "
                      "GROUP BY file",
                      {id}));
  while (true) {
    REMUL_ASSIGN_OR_RETURN(const bool found, rows.Next());
    if (!found) break;
    edit.obsolete.push_back(
        std::make_unique<Part>(parts_, rows.Integer(0), rows.Integer(1)));
  }
  REMUL_RETURN_IF_ERROR(
      manifest_.Run("DELETE FROM parts WHERE name_id = ?", {id}));
  return manifest_.Run("DELETE FROM names WHERE id = ?", {id});
}

absl::Status DataFolder::RemoveLastParts(Edit& edit, Record& record) {
  REMUL_ASSIGN_OR_RETURN(
      const int64_t first,
      manifest_.Integer("SELECT id FROM parts WHERE name_id = ? "
                        "ORDER BY id DESC LIMIT 1 OFFSET ?",
                        {record.id, edit.replaced_parts - 1}));
  if (first == 0) return absl::InternalError("the manifest lacks some parts");
  REMUL_ASSIGN_OR_RETURN(
      Database::Rows rows,
      manifest_.Query("SELECT id, checksum, bytes, file FROM parts "
                      "WHERE name_id = ? ORDER BY id",
                      {record.id}));
  record.parts_checksum = 0;
  while (true) {
    REMUL_ASSIGN_OR_RETURN(const bool found, rows.Next());
    if (!found) break;
    if (rows.Integer(0) < first) {
      record.parts_checksum =
          ChainChecksum(record.parts_checksum, rows.Integer(1));
    } else {
      edit.obsolete.push_back(
          std::make_unique<Part>(parts_, rows.Integer(2), rows.Integer(3)));
    }
  }
  return manifest_.Run("DELETE FROM parts WHERE name_id = ? AND id >= ?",
                       {record.id, first});
}

absl::Status DataFolder::AddPart(Edit& edit) {
  Record record = edit.record;
  if (edit.action == Edit::Action::kAppend) {
    REMUL_ASSIGN_OR_RETURN(
        Database::Rows rows,
        manifest_.Query("SELECT * FROM names WHERE tenant = ? AND name = ?",
                        {edit.record.tenant, edit.record.name}));
    REMUL_ASSIGN_OR_RETURN(const bool found, rows.Next());
    if (!found) return absl::InternalError("the manifest lacks the name");
    record = RecordOf(rows);
    record.generation = edit.record.generation;
    record.description = edit.record.description;
  }
  if (edit.replaced_parts > 0)
    REMUL_RETURN_IF_ERROR(RemoveLastParts(edit, record));
  const Part& part = *edit.part;
  const Database::Parameter null;
  record.parts_checksum = ChainChecksum(record.parts_checksum, part.checksum);
  REMUL_RETURN_IF_ERROR(manifest_.Run(
      "REPLACE INTO names VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
      {record.id != 0 ? record.id : null, record.tenant, record.name,
       record.kind, record.generation, record.expires_us, record.device,
       record.parts_checksum, record.ComputeChecksum(),
       Database::Blob{record.description}}));
  return manifest_.Run(
      "INSERT INTO parts VALUES (NULL, last_insert_rowid(), ?, ?, ?, ?)",
      {part.bytes, part.checksum, part.file != 0 ? part.file : null,
       part.file != 0 ? null : Database::Blob{part.data}});
}

}  // namespace remul::server
