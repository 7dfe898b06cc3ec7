#include "server/backend/cuda/memory_pool.h"

#include <limits>

#include "common/status_macros.h"

namespace remul::server {

MemoryPool::~MemoryPool() { FreeSpares(); }

absl::Status MemoryPool::Open(int ordinal, int priority) {
  REMUL_RETURN_IF_ERROR(stream_.Open(priority));
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = ordinal;
  REMUL_RETURN_IF_ERROR(Check(cudaMemPoolCreate(pool_.out(), &properties),
                              "create a memory pool"));
  uint64_t keep = std::numeric_limits<uint64_t>::max();
  return Check(cudaMemPoolSetAttribute(pool_.get(),
                                       cudaMemPoolAttrReleaseThreshold, &keep),
               "configure a memory pool");
}

absl::StatusOr<std::byte*> MemoryPool::Take(int64_t bytes) {
  {
    absl::MutexLock lock(&mutex_);
    for (auto spare = spares_.begin(); spare != spares_.end(); ++spare) {
      if (spare->bytes != bytes) continue;
      std::byte* const data = spare->data;
      spares_.erase(spare);
      return data;
    }
    // The budget no longer counts them, so the pool must not grow for them.
    FreeSpares();
  }
  void* data = nullptr;
  REMUL_RETURN_IF_ERROR(
      Check(cudaMallocFromPoolAsync(&data, bytes, pool_.get(), stream_.get()),
            "allocate memory"));
  // This fails only once the GPU is lost.
  REMUL_RETURN_IF_ERROR(
      Check(cudaStreamSynchronize(stream_.get()), "allocate memory"));
  return static_cast<std::byte*>(data);
}

void MemoryPool::Give(std::byte* data, int64_t bytes) {
  constexpr size_t kMostSpares = 4;
  absl::MutexLock lock(&mutex_);
  if (spares_.size() == kMostSpares) {
    cudaFreeAsync(spares_.front().data, stream_.get());
    spares_.erase(spares_.begin());
  }
  spares_.push_back({data, bytes});
}

void MemoryPool::FreeSpares() {
  for (const Spare& spare : spares_) cudaFreeAsync(spare.data, stream_.get());
  spares_.clear();
}

}  // namespace remul::server
