#include "server/backend/cpu/host_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"

namespace remul::server {
namespace {

// The kernel supplies the memory once its addresses may be written.
class HostPages final : public DevicePages {
 public:
  explicit HostPages(int64_t bytes) : bytes_(bytes) {}

  absl::StatusOr<DeviceResource> MapAt(std::byte* address) override {
    if (mprotect(address, bytes_, PROT_READ | PROT_WRITE) != 0) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the host cannot allocate ", bytes_, " bytes"));
    }
    return DeviceResource(address, [bytes = bytes_](std::byte* data) {
      madvise(data, bytes, MADV_DONTNEED);
      mprotect(data, bytes, PROT_NONE);
    });
  }

 private:
  const int64_t bytes_;
};

}  // namespace

int64_t HostPageBytes() { return sysconf(_SC_PAGESIZE); }

absl::StatusOr<DeviceResource> ReserveHostAddresses(int64_t bytes) {
  void* start =
      mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the host cannot reserve ", bytes, " addresses"));
  }
  // Faults of small pages take longer than filling them does. A huge page is
  // only given where all of it may be written, so none passes the budget.
  madvise(start, bytes, MADV_HUGEPAGE);
  return DeviceResource(static_cast<std::byte*>(start),
                        [bytes](std::byte* data) { munmap(data, bytes); });
}

std::unique_ptr<DevicePages> NewHostPages(int64_t bytes) {
  return std::make_unique<HostPages>(bytes);
}

}  // namespace remul::server
