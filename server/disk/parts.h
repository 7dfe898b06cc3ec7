#ifndef REMUL_SERVER_DISK_PARTS_H_
#define REMUL_SERVER_DISK_PARTS_H_

// A part is some tensors in the safetensors format, and never changes. A large
// one is a file, and a small one lies in the manifest.

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/layout.h"
#include "common/unique_fd.h"
#include "server/disk/checksum.h"

namespace remul::server {

// RESOURCE_EXHAUSTED if `error` means that there is no room, else INTERNAL.
absl::Status DiskError(int error, std::string_view doing);

// Flushes a file, or a folder's list of names, to the disk.
absl::Status Sync(const std::filesystem::path& path);

class PartStore;

// A part that the manifest does not list: not yet, or no longer. Dropping it
// deletes its file and gives its room back.
struct Part {
  Part(PartStore& store, int64_t bytes, int64_t file)
      : store(&store), bytes(bytes), file(file) {}
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;
  ~Part();

  // For once the manifest lists it.
  void Keep() { store = nullptr; }

  PartStore* store;
  int64_t bytes;
  // The file's number, or 0 if the part is `data`.
  int64_t file;
  std::string data;
  int64_t checksum = 0;
};

// Takes the elements of a new part's tensors, in order.
class PartWriter {
 public:
  absl::Status Write(std::string_view bytes);
  // Once all have been written. A file is on the disk when this returns.
  absl::StatusOr<std::unique_ptr<Part>> Finish() &&;

 private:
  friend class PartStore;

  std::unique_ptr<Part> part_;
  UniqueFd fd_;
  int64_t written_ = 0;
  Checksum checksum_;
};

// The folder of the parts' files, and the room that all parts take. It outlives
// its parts. Thread-safe.
class PartStore {
 public:
  static constexpr int64_t kMostPartBytes = int64_t{1} << 48;

  // `limit` is in bytes; 0 is none.
  PartStore(std::filesystem::path folder, int64_t limit)
      : folder_(std::move(folder)), limit_(limit) {}

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path PathOf(int64_t file) const;
  // The numbers of the files that are there.
  absl::StatusOr<std::vector<int64_t>> ListFiles() const;

  // Due before NewPart: the bytes of the parts that exist, and the highest
  // number that is taken.
  void Resume(int64_t bytes, int64_t last_file) {
    bytes_ = bytes;
    last_file_ = last_file;
  }
  int64_t bytes() const { return bytes_; }

  // The part is a file if it has over `most_in_manifest` bytes.
  // RESOURCE_EXHAUSTED, before anything is written, if there is no room.
  absl::StatusOr<PartWriter> NewPart(
      std::span<const std::pair<std::string, Layout>> tensors,
      int64_t most_in_manifest);

 private:
  friend struct Part;

  absl::Status Reserve(int64_t bytes);

  const std::filesystem::path folder_;
  const int64_t limit_;
  std::atomic<int64_t> bytes_ = 0;
  std::atomic<int64_t> last_file_ = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_DISK_PARTS_H_
