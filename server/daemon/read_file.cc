#include "server/daemon/read_file.h"

#include <cerrno>
#include <cstdio>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace remul::server {

absl::StatusOr<std::string> ReadTextFile(const char* what,
                                         const std::string& path,
                                         int64_t most_bytes) {
  const std::string failure = absl::StrCat("cannot read ", what, " ", path);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(
      std::fopen(path.c_str(), "rbe"), std::fclose);
  if (file == nullptr) return absl::ErrnoToStatus(errno, failure);
  std::string text;
  char buffer[4096];
  while (const size_t count =
             std::fread(buffer, 1, sizeof(buffer), file.get())) {
    text.append(buffer, count);
    if (std::ssize(text) > most_bytes)
      return absl::InvalidArgumentError(absl::StrCat(
          failure, ": it is larger than ", most_bytes / kMiB, " MiB"));
  }
  if (std::ferror(file.get()) != 0) return absl::ErrnoToStatus(errno, failure);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    return absl::InvalidArgumentError(failure +
                                      ": it is in UTF-16; save it as UTF-8");
  return absl::StrReplaceAll(absl::StripPrefix(text, "\xef\xbb\xbf"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace remul::server
