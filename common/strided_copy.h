#ifndef REMUL_COMMON_STRIDED_COPY_H_
#define REMUL_COMMON_STRIDED_COPY_H_

#include <cstddef>
#include <cstdint>
#include <span>

namespace remul {

// Copies an array of `shape`, whose elements have `element_bytes`, in host
// memory. Strides count bytes and may be zero or negative. Source and
// destination do not overlap, and need no alignment.
void CopyStrided(std::span<const int64_t> shape, int64_t element_bytes,
                 const std::byte* source,
                 std::span<const int64_t> source_strides,
                 std::byte* destination,
                 std::span<const int64_t> destination_strides);

}  // namespace remul

#endif  // REMUL_COMMON_STRIDED_COPY_H_
