#ifndef REMUL_SERVER_DISK_DATA_FOLDER_H_
#define REMUL_SERVER_DISK_DATA_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "server/disk/parts.h"
#include "server/disk/record.h"
#include "server/disk/sqlite.h"

namespace remul::server {

// A change to one name's record.
struct Edit {
  enum class Action : uint8_t {
    // Whatever the name had goes, if it had anything.
    kRemove,
    // The same, and the record takes its place, with `part` as its only one.
    kReplace,
    // The name's record gets one more part, a generation and a description.
    kAppend,
  };

  Action action = Action::kRemove;
  Record record;
  std::unique_ptr<Part> part;
  // With kAppend: how many of the record's last parts go.
  int64_t replaced_parts = 0;
  // Commit puts here what it has made useless. Dropping that can be slow.
  std::vector<std::unique_ptr<Part>> obsolete;
};

// The file that makes a folder a data folder.
inline constexpr char kManifest[] = "manifest.sqlite";

// The folder of --data-dir, in the format that docs/data.md describes. Only
// parts() may be used by several threads at once.
class DataFolder {
 public:
  // Makes the folder if there is none, and locks it. `limit` is for PartStore.
  static absl::StatusOr<std::unique_ptr<DataFolder>> Open(
      const std::filesystem::path& path, int64_t limit);

  PartStore& parts() { return parts_; }
  // No record has ever had a later one.
  int64_t last_generation() const { return last_generation_; }

  // As they are stored: their checksums may be wrong.
  absl::StatusOr<std::vector<Record>> Records();
  absl::StatusOr<RecordReader> Read(const Record& record);
  // The id of the name's record, or 0 if it has none.
  absl::StatusOr<int64_t> Find(const std::string& tenant,
                               const std::string& name);

  // Makes all of the edits at once, and they are on the disk when it returns.
  // After an error it has made none, but a crash may bring all of them back
  // until the disk has taken another write.
  absl::Status Commit(std::span<Edit* const> edits);

  // Deletes the files that no record lists, which a crash has left. Due before
  // the first new part.
  void DeleteLeftovers();

 private:
  DataFolder(const std::filesystem::path& path, int64_t limit)
      : parts_(path / "files", limit) {}

  absl::Status OpenManifest(const std::filesystem::path& path, bool has_files);
  absl::Status CountParts(std::vector<int64_t> files);
  absl::Status Transact(std::span<Edit* const> edits);
  absl::Status Remove(Edit& edit);
  absl::Status RemoveLastParts(Edit& edit, Record& record);
  absl::Status AddPart(Edit& edit);

  UniqueFd lock_;
  PartStore parts_;
  Database manifest_;
  int64_t last_generation_ = 0;
  std::vector<int64_t> leftovers_;
  // No commit has succeeded since one failed.
  bool failed_ = false;
  // The bytes and files of parts whose commit has failed, but may come back.
  std::vector<std::pair<int64_t, int64_t>> uncertain_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_DISK_DATA_FOLDER_H_
