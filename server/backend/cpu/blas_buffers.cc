#include "server/backend/cpu/blas_buffers.h"

#include <cblas.h>

#include <chrono>
#include <future>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "common/mapping.h"
#include "common/status_macros.h"
#include "server/core/limits.h"

// OpenBLAS exports these, but no header of it declares them.
extern "C" void* blas_memory_alloc(int position);
extern "C" void blas_memory_free(void* buffer);

namespace remul::server {
namespace {

absl::Status CheckRoomForBuffer() {
  // A little more than one buffer on x86-64 and ARM64.
  constexpr int64_t kBufferBytes = 136 * kMiB;
  if (Mapping::Anonymous(kBufferBytes).ok()) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      "there is no memory for OpenBLAS's work buffers, of 128 MiB a "
      "thread; raise ulimit -v, or lower OPENBLAS_NUM_THREADS");
}

// The product is large enough for OpenBLAS to give each thread a share.
void MultiplyOnAllThreads() {
  constexpr int kSide = 128;
  const int rows = kSide * openblas_get_num_threads();
  const std::vector<float> zeros(static_cast<size_t>(rows) * kSide);
  std::vector<float> result(zeros.size());
  cblas_sgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, rows, kSide, kSide, 1,
              zeros.data(), rows, zeros.data(), kSide, 0, result.data(), rows);
}

// Each of OpenBLAS's threads takes a buffer whenever it first runs, and would
// then take one that was meant for a caller.
absl::Status WaitForBlasThreads() {
  std::packaged_task<void()> task(MultiplyOnAllThreads);
  const std::future<void> done = task.get_future();
  std::thread thread(std::move(task));
  while (done.wait_for(std::chrono::milliseconds(10)) !=
         std::future_status::ready) {
    if (absl::Status room = CheckRoomForBuffer(); !room.ok()) {
      thread.detach();
      return room;
    }
  }
  thread.join();
  return absl::OkStatus();
}

}  // namespace

absl::Status ReserveBlasBuffers(int callers) {
  REMUL_RETURN_IF_ERROR(WaitForBlasThreads());
  std::vector<std::unique_ptr<void, void (*)(void*)>> buffers;
  for (int i = 0; i < callers; ++i) {
    REMUL_RETURN_IF_ERROR(CheckRoomForBuffer());
    buffers.emplace_back(blas_memory_alloc(0), blas_memory_free);
  }
  return absl::OkStatus();
}

}  // namespace remul::server
