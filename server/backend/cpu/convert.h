#ifndef REMUL_SERVER_BACKEND_CPU_CONVERT_H_
#define REMUL_SERVER_BACKEND_CPU_CONVERT_H_

// Runs of elements, to and from the type that computes with them: float or
// double for real elements, and their own Complex for complex ones.

#include <cstddef>
#include <cstdint>

#include "remul/dtype.h"

namespace remul::server {

// `count` elements, `stride` elements apart.
struct ElementRun {
  DType dtype;
  int64_t count;
  int64_t stride = 1;
};

template <typename Number>
void LoadRun(ElementRun run, const std::byte* from, Number* to);

// Not to fp8, i32 or i64.
template <typename Number>
void StoreRun(ElementRun run, const Number* from, std::byte* to);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CPU_CONVERT_H_
