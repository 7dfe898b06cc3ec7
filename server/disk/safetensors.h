#ifndef REMUL_SERVER_DISK_SAFETENSORS_H_
#define REMUL_SERVER_DISK_SAFETENSORS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/layout.h"
#include "common/unique_fd.h"

namespace remul::server {

// A .safetensors file whose header has been checked against its size.
struct Safetensors {
  struct Entry {
    std::string name;
    // As the file spells it.
    std::string type;
    // Nothing if remul has no such type.
    std::optional<Layout> layout;
    // In the file.
    int64_t begin = 0;
    int64_t end = 0;
  };

  // The format's own limit.
  static constexpr uint64_t kMostHeaderBytes = 100'000'000;

  static absl::StatusOr<Safetensors> Open(const std::string& path);
  // The entries of a file of `file_bytes` whose header is `json`.
  static absl::StatusOr<std::vector<Entry>> ParseHeader(std::string_view json,
                                                        int64_t file_bytes);
  // All that goes before the elements of these tensors, in a file that has them
  // in this order. The format lacks c128, which becomes pairs of F64.
  static std::string FormatHeader(
      std::span<const std::pair<std::string, Layout>> tensors);

  // Fills all of `bytes`.
  absl::Status Read(int64_t offset, std::string& bytes) const;

  UniqueFd fd;
  // In the file's order.
  std::vector<Entry> entries;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_DISK_SAFETENSORS_H_
