#include "server/disk/record.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/limits.h"

namespace remul::server {

int64_t Record::ComputeChecksum() const {
  return Checksum::Of(absl::StrFormat("%s\n%s\n%s\n%d\n%d\n%d\n%d\n%s", tenant,
                                      name, kind, generation, expires_us,
                                      device, parts_checksum, description));
}

int64_t ChainChecksum(int64_t before, int64_t part) {
  const std::array both = {before, part};
  return Checksum::Of(
      {reinterpret_cast<const char*>(both.data()), sizeof(both)});
}

absl::Status RecordReader::Damaged(std::string_view why) const {
  return absl::DataLossError(absl::StrFormat(
      "%s is damaged: %s",
      file_ != 0 ? store_.PathOf(file_).string() : "its entry in the manifest",
      why));
}

absl::StatusOr<bool> RecordReader::NextPart() {
  if (in_part_) {
    REMUL_RETURN_IF_ERROR(Skip(left()));
    const int64_t checksum = checksum_.Finish();
    if (checksum != parts_.Integer(1)) return Damaged("the checksum is wrong");
    chained_ = ChainChecksum(chained_, checksum);
  }
  file_ = size_ = offset_ = 0;
  const absl::StatusOr<bool> found = parts_.Next();
  if (!found.ok()) return Damaged(std::string(found.status().message()));
  in_part_ = *found;
  if (in_part_) {
    REMUL_RETURN_IF_ERROR(OpenPart());
  } else if (chained_ != parts_checksum_) {
    return Damaged("the list of its parts is wrong");
  }
  return in_part_;
}

absl::Status RecordReader::OpenPart() {
  file_ = parts_.Integer(2);
  data_ = parts_.Bytes(3);
  size_ = std::ssize(data_);
  if (file_ != 0) {
    const std::filesystem::path path = store_.PathOf(file_);
    fd_ = {};
    fd_ = UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat status {};
    if (!fd_.valid() || fstat(fd_.get(), &status) != 0)
      return Damaged(std::generic_category().message(errno));
    size_ = status.st_size;
    posix_fadvise(fd_.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
  }
  if (size_ != parts_.Integer(0)) {
    return Damaged(
        absl::StrFormat("it has %d bytes of %d", size_, parts_.Integer(0)));
  }
  uint64_t header_bytes = 0;
  REMUL_RETURN_IF_ERROR(
      Read({reinterpret_cast<char*>(&header_bytes), sizeof(header_bytes)}));
  if (header_bytes > std::min<uint64_t>(Safetensors::kMostHeaderBytes, left()))
    return Damaged("its header is too long");
  header_.resize(header_bytes);
  return Read(header_);
}

absl::StatusOr<std::vector<Safetensors::Entry>> RecordReader::Tensors() const {
  auto entries = Safetensors::ParseHeader(header_, size_);
  if (!entries.ok()) return Damaged("its header is wrong");
  return entries;
}

absl::Status RecordReader::Read(std::span<char> bytes) {
  if (std::ssize(bytes) > left()) return Damaged("it ends too early");
  if (file_ == 0) data_.copy(bytes.data(), bytes.size(), offset_);
  for (int64_t done = 0; file_ != 0 && done < std::ssize(bytes);) {
    const ssize_t count =
        pread(fd_.get(), &bytes[done], bytes.size() - done, offset_ + done);
    if (count == 0) return Damaged("it ends too early");
    if (count < 0) return Damaged(std::generic_category().message(errno));
    done += count;
  }
  const int64_t begin = offset_;
  offset_ += std::ssize(bytes);
  // Nothing is read twice, so the kernel had better fill the same pages again.
  constexpr int64_t kDropBytes = 16 * kMiB;
  if (file_ != 0 && begin / kDropBytes != offset_ / kDropBytes) {
    posix_fadvise(fd_.get(), 0, offset_ / kDropBytes * kDropBytes,
                  POSIX_FADV_DONTNEED);
  }
  checksum_.Add({bytes.data(), bytes.size()});
  return absl::OkStatus();
}

absl::Status RecordReader::Skip(int64_t bytes) {
  std::string buffer;
  for (; bytes > 0; bytes -= std::ssize(buffer)) {
    buffer.resize(std::min(bytes, kMiB));
    REMUL_RETURN_IF_ERROR(Read(buffer));
  }
  return absl::OkStatus();
}

}  // namespace remul::server
