#include "common/mapping.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"

namespace remul {

int64_t HostMemoryBytes() {
  return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

absl::StatusOr<UniqueFd> CreateSealedMemfd(int64_t bytes) {
  UniqueFd fd(memfd_create("remul", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!fd.valid() || ftruncate(fd.get(), bytes) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) !=
          0) {
    const int error = errno;
    return absl::ErrnoToStatus(
        error, absl::StrCat("cannot make ", bytes, " bytes of shared memory"));
  }
  return fd;
}

absl::StatusOr<int64_t> SealedMemfdSize(const UniqueFd& fd, const char* name) {
  const auto refuse = [name](const char* why) {
    return absl::InvalidArgumentError(absl::StrCat(
        name, " ", why, "; pass a memfd sealed with F_SEAL_SHRINK"));
  };
  if (!fd.valid()) return refuse("is missing");
  const int seals = fcntl(fd.get(), F_GET_SEALS);
  if (seals < 0) return refuse("is not a memfd");
  if ((seals & F_SEAL_SHRINK) == 0) return refuse("is not sealed");
  if ((seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0 ||
      (fcntl(fd.get(), F_GETFL) & O_ACCMODE) != O_RDWR) {
    return refuse("is not writable");
  }
  struct statfs system {};
  if (fstatfs(fd.get(), &system) != 0 || system.f_type != TMPFS_MAGIC)
    return refuse("has huge pages");
  struct stat file {};
  if (fstat(fd.get(), &file) != 0 || file.st_size == 0)
    return refuse("is empty");
  return file.st_size;
}

absl::StatusOr<Mapping> Mapping::Anonymous(int64_t bytes) {
  absl::StatusOr<Mapping> mapping = Map(-1, bytes, MAP_PRIVATE | MAP_ANONYMOUS);
  if (mapping.ok()) madvise(mapping->data(), bytes, MADV_HUGEPAGE);
  return mapping;
}

absl::StatusOr<Mapping> Mapping::Shared(int fd, int64_t bytes) {
  return Map(fd, bytes, MAP_SHARED);
}

absl::StatusOr<Mapping> Mapping::Map(int fd, int64_t bytes, int flags) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
  if (data == MAP_FAILED) {
    const int error = errno;
    return absl::ErrnoToStatus(
        error,
        absl::StrCat("cannot map ", bytes, " bytes for reading and writing"));
  }
  return Mapping(static_cast<std::byte*>(data), bytes);
}

void Mapping::Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

}  // namespace remul
