#ifndef REMUL_COMMON_HANDLE_H_
#define REMUL_COMMON_HANDLE_H_

#include <string>
#include <string_view>

namespace remul {

// 128 random bits as text.
std::string NewHandle();
// Whether `text` has that form.
bool IsHandle(std::string_view text);

}  // namespace remul

#endif  // REMUL_COMMON_HANDLE_H_
