#ifndef REMUL_COMMON_MAPPING_H_
#define REMUL_COMMON_MAPPING_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace remul {

// The host's physical memory.
int64_t HostMemoryBytes();

// Makes a memfd of `bytes` whose size is sealed, as a region must be.
absl::StatusOr<UniqueFd> CreateSealedMemfd(int64_t bytes);

// The size of another process's memfd, if mapping it is safe. Else
// INVALID_ARGUMENT, with a message that begins with `name`.
absl::StatusOr<int64_t> SealedMemfdSize(const UniqueFd& fd, const char* name);

// Owns readable and writable pages. `bytes` is always above zero.
class Mapping {
 public:
  // Private memory, all zero.
  static absl::StatusOr<Mapping> Anonymous(int64_t bytes);
  // The first `bytes` of a file. The descriptor may be closed afterwards.
  static absl::StatusOr<Mapping> Shared(int fd, int64_t bytes);

  std::byte* data() const { return pages_.get(); }
  int64_t size() const { return pages_.get_deleter().bytes; }

 private:
  struct Unmap {
    void operator()(std::byte* data) const;
    int64_t bytes;
  };

  static absl::StatusOr<Mapping> Map(int fd, int64_t bytes, int flags);
  Mapping(std::byte* data, int64_t bytes) : pages_(data, Unmap{bytes}) {}

  std::unique_ptr<std::byte, Unmap> pages_;
};

}  // namespace remul

#endif  // REMUL_COMMON_MAPPING_H_
