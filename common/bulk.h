#ifndef REMUL_COMMON_BULK_H_
#define REMUL_COMMON_BULK_H_

// What both ends of a bulk connection know; see transfer.proto.

#include <cstddef>
#include <string_view>

namespace remul {

// The size of the preface, of the server's answer to it, and of a ticket.
inline constexpr size_t kBulkWordBytes = 32;
inline constexpr std::string_view kBulkPreface =
    "remul bulk connection, form 1\n\n\n";
static_assert(kBulkPreface.size() == kBulkWordBytes);

}  // namespace remul

#endif  // REMUL_COMMON_BULK_H_
