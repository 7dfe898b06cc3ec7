#include "server/backend/cpu/blas_buffers.h"

#include <memory>
#include <vector>

#include "common/mapping.h"
#include "server/core/limits.h"

// OpenBLAS exports these, but no header of it declares them.
extern "C" void* blas_memory_alloc(int position);
extern "C" void blas_memory_free(void* buffer);

namespace remul::server {

absl::Status ReserveBlasBuffers(int callers) {
  // A little more than one buffer on x86-64 and ARM64.
  constexpr int64_t kBufferBytes = 136 * kMiB;
  std::vector<std::unique_ptr<void, void (*)(void*)>> buffers;
  for (int i = 0; i < callers; ++i) {
    if (!Mapping::Anonymous(kBufferBytes).ok())
      return absl::ResourceExhaustedError(
          "there is no memory for OpenBLAS's work buffers, of 128 MiB a "
          "thread; raise ulimit -v, or lower OPENBLAS_NUM_THREADS");
    buffers.emplace_back(blas_memory_alloc(0), blas_memory_free);
  }
  return absl::OkStatus();
}

}  // namespace remul::server
