#ifndef REMUL_SERVER_BACKEND_CPU_SEARCH_VECTORS_H_
#define REMUL_SERVER_BACKEND_CPU_SEARCH_VECTORS_H_

// Checks the vectors and queries of an index, and gives them the form that
// every device reads.

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "server/backend/search_operations.h"

namespace remul::server {

// From f16, bf16, f32, f64 or i8.
void WidenElements(DType dtype, const std::byte* from, std::span<float> to);

// Both spoil `values`, and fill a whole pitch. An error's message says what is
// wrong with the vector: "has a NaN or an infinity".
//
// Sets the scale and the square of `info`.
absl::Status EncodeVector(const IndexFormat& format, std::span<float> values,
                          std::byte* to, RowInfo& info);

struct QueryScale {
  // For SearchQuery.
  float factor;
  // Its squared length.
  float square;
};
absl::Status EncodeQuery(const IndexFormat& format, std::span<float> values,
                         std::byte* to, QueryScale& scale);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CPU_SEARCH_VECTORS_H_
