#ifndef REMUL_SERVER_DAEMON_SAFETENSORS_H_
#define REMUL_SERVER_DAEMON_SAFETENSORS_H_

#include <cstdint>
#include <optional>
#include <string>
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

  static absl::StatusOr<Safetensors> Open(const std::string& path);

  // Fills all of `bytes`.
  absl::Status Read(int64_t offset, std::string& bytes) const;

  UniqueFd fd;
  // In the file's order.
  std::vector<Entry> entries;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_SAFETENSORS_H_
