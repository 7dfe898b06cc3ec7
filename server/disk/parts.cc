#include "server/disk/parts.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/limits.h"
#include "server/disk/safetensors.h"

namespace remul::server {
namespace {

// Parts leave this much of the disk free, since even a deletion has to write
// to the manifest.
constexpr int64_t kSpareBytes = 16 * kMiB;

}  // namespace

absl::Status DiskError(int error, std::string_view doing) {
  return {error == ENOSPC || error == EDQUOT || error == EFBIG
              ? absl::StatusCode::kResourceExhausted
              : absl::StatusCode::kInternal,
          absl::StrFormat("cannot %s: %s", doing,
                          std::generic_category().message(error))};
}

absl::Status Sync(const std::filesystem::path& path) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (fd.valid() && fsync(fd.get()) == 0) return absl::OkStatus();
  const int error = errno;
  return DiskError(error, "flush " + path.filename().string());
}

Part::~Part() {
  if (store == nullptr) return;
  // The next start deletes a file that stays.
  if (file != 0) unlink(store->PathOf(file).c_str());
  store->bytes_ -= bytes;
}

absl::Status PartWriter::Write(std::string_view bytes) {
  checksum_.Add(bytes);
  if (part_->file == 0) {
    part_->data.append(bytes);
    return absl::OkStatus();
  }
  const int64_t begin = written_;
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(fd_.get(), bytes.data(), bytes.size(), written_);
    if (count < 0) return DiskError(errno, "write a file");
    bytes.remove_prefix(count);
    written_ += count;
  }
  // Lets the disk work meanwhile. It is fsync that tells of a failure.
  if (written_ - begin >= kMiB)
    sync_file_range(fd_.get(), begin, written_ - begin, SYNC_FILE_RANGE_WRITE);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Part>> PartWriter::Finish() && {
  part_->checksum = checksum_.Finish();
  if (part_->file != 0) {
    if (fsync(fd_.get()) != 0) return DiskError(errno, "flush a file");
    REMUL_RETURN_IF_ERROR(Sync(part_->store->folder()));
  }
  return std::move(part_);
}

std::filesystem::path PartStore::PathOf(int64_t file) const {
  return folder_ / absl::StrFormat("%012d.safetensors", file);
}

absl::StatusOr<std::vector<int64_t>> PartStore::ListFiles() const {
  std::vector<int64_t> files;
  std::error_code error;
  for (std::filesystem::directory_iterator next(folder_, error);
       !error && next != std::filesystem::directory_iterator();
       next.increment(error)) {
    int64_t file = 0;
    if (absl::SimpleAtoi(next->path().stem().string(), &file) && file > 0 &&
        next->path() == PathOf(file))
      files.push_back(file);
  }
  if (error) return DiskError(error.value(), "list its files");
  return files;
}

absl::Status PartStore::Reserve(int64_t bytes) {
  struct statvfs disk {};
  if (statvfs(folder_.c_str(), &disk) != 0)
    return DiskError(errno, "measure the disk");
  // Some file systems tell no size.
  if (bytes > kMostPartBytes ||
      (disk.f_blocks != 0 &&
       std::cmp_less(disk.f_bavail * disk.f_frsize, bytes + kSpareBytes))) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the disk is too full for %d more bytes; delete some names", bytes));
  }
  int64_t used = bytes_;
  while (limit_ == 0 || used + bytes <= limit_) {
    if (bytes_.compare_exchange_weak(used, used + bytes))
      return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%d more bytes would pass the limit of %d (--disk-limit); delete some "
      "names, or raise the limit",
      bytes, limit_));
}

absl::StatusOr<PartWriter> PartStore::NewPart(
    std::span<const std::pair<std::string, Layout>> tensors,
    int64_t most_in_manifest) {
  int64_t bytes = 0;
  for (const auto& [name, layout] : tensors) {
    bytes += layout.bytes();
    if (bytes > kMostPartBytes) return Reserve(bytes);
  }
  const std::string header = Safetensors::FormatHeader(tensors);
  bytes += std::ssize(header);
  REMUL_RETURN_IF_ERROR(Reserve(bytes));
  PartWriter writer;
  writer.part_ = std::make_unique<Part>(*this, bytes, 0);
  if (bytes > most_in_manifest) {
    const int64_t file = ++last_file_;
    const std::filesystem::path path = PathOf(file);
    const int fd =
        open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) return DiskError(errno, "make a file");
    writer.fd_ = UniqueFd(fd);
    writer.part_->file = file;
  }
  REMUL_RETURN_IF_ERROR(writer.Write(header));
  return writer;
}

}  // namespace remul::server
