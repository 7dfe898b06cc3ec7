#ifndef REMUL_SERVER_DAEMON_READ_FILE_H_
#define REMUL_SERVER_DAEMON_READ_FILE_H_

#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "server/core/limits.h"

namespace remul::server {

// The whole of a small file that `flag` names. It may be a pipe.
inline absl::StatusOr<std::string> ReadFile(const char* flag,
                                            const std::string& path) {
  constexpr size_t kMostBytes = 16 * kMiB;
  const std::string failure = absl::StrCat("cannot read ", flag, " ", path);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(
      std::fopen(path.c_str(), "rbe"), std::fclose);
  if (file == nullptr) return absl::ErrnoToStatus(errno, failure);
  std::string text;
  char buffer[4096];
  while (const size_t count =
             std::fread(buffer, 1, sizeof(buffer), file.get())) {
    text.append(buffer, count);
    if (text.size() > kMostBytes)
      return absl::InvalidArgumentError(failure + ": it is larger than 16 MiB");
  }
  if (std::ferror(file.get()) != 0) return absl::ErrnoToStatus(errno, failure);
  return text;
}

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_READ_FILE_H_
