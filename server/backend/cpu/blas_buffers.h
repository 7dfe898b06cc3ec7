#ifndef REMUL_SERVER_BACKEND_CPU_BLAS_BUFFERS_H_
#define REMUL_SERVER_BACKEND_CPU_BLAS_BUFFERS_H_

#include "absl/status/status.h"

namespace remul::server {

// Has OpenBLAS map a work buffer for each of its threads and for `callers`
// more, at least two, which it then keeps. Left to the first product, a mapping
// that fails is retried for ever. The buffers take address space, and no memory
// until they are used. Due before OpenBLAS's threads are limited. After a
// failure they may be stuck, so the process must end with _Exit.
absl::Status ReserveBlasBuffers(int callers);

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CPU_BLAS_BUFFERS_H_
