#ifndef REMUL_SERVER_CORE_FIELD_H_
#define REMUL_SERVER_CORE_FIELD_H_

// Builds the path of the field at fault, "ops[0].gemm.a.layout.shape", as an
// error travels outwards. It costs nothing while there is no error.

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace remul::server {

// For a status whose message starts with the name of a field of `parent`.
inline absl::Status In(const char* parent, absl::Status status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(parent, ".", status.message())};
}

template <typename T>
absl::StatusOr<T> In(const char* parent, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return In(parent, result.status());
}

// A caller's text as it may stand in a message: quoted, escaped and short.
inline std::string Quoted(std::string_view text) {
  constexpr size_t kMost = 300;
  if (text.size() > kMost)
    return absl::StrCat("\"", absl::CHexEscape({text.data(), kMost}), "\"...");
  return absl::StrCat(
      "\"", absl::Utf8SafeCHexEscape({text.data(), text.size()}), "\"");
}

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_FIELD_H_
