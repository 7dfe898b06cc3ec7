#include "server/backend/cuda/memory_pool.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <utility>

#include "common/status_macros.h"

namespace remul::server {

MemoryPool::~MemoryPool() {
  absl::MutexLock lock(&mutex_);
  KeepSpares(0);
}

absl::Status MemoryPool::Open(int ordinal, int priority, bool pooled) {
  if (!pooled) return absl::OkStatus();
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
    taken_bytes_ += bytes;
    for (auto spare = spares_.rbegin(); spare != spares_.rend(); ++spare) {
      if (spare->bytes != bytes) continue;
      std::byte* const data = spare->data;
      spares_.erase(std::next(spare).base());
      spare_bytes_ -= bytes;
      return data;
    }
    // The pool may grow for the sake of spares, but only a little.
    KeepSpares(std::min(limit_ / 64, limit_ - taken_bytes_));
  }
  absl::StatusOr<std::byte*> data = TakeFromPool(bytes);
  if (absl::IsResourceExhausted(data.status())) {
    FreeCached();
    data = TakeFromPool(bytes);
  }
  if (!data.ok()) {
    absl::MutexLock lock(&mutex_);
    taken_bytes_ -= bytes;
  }
  return data;
}

void MemoryPool::Give(std::byte* data, int64_t bytes) {
  constexpr size_t kMostSpares = 8;
  absl::MutexLock lock(&mutex_);
  if (spares_.size() == kMostSpares) KeepSpares(spare_bytes_ - 1);
  spares_.push_back({data, bytes});
  spare_bytes_ += bytes;
  taken_bytes_ -= bytes;
}

void MemoryPool::SetLimit(int64_t bytes) {
  {
    absl::MutexLock lock(&mutex_);
    limit_ = bytes;
    KeepSpares(limit_ - taken_bytes_);
  }
  if (pool_.get() == nullptr) return;
  uint64_t reserved = 0;
  cudaMemPoolGetAttribute(pool_.get(), cudaMemPoolAttrReservedMemCurrent,
                          &reserved);
  if (std::cmp_greater(reserved, bytes)) TrimPool(bytes);
}

void MemoryPool::FreeCached() {
  {
    absl::MutexLock lock(&mutex_);
    KeepSpares(0);
  }
  if (pool_.get() != nullptr) TrimPool(0);
}

void MemoryPool::KeepSpares(int64_t bytes) {
  while (!spares_.empty() && spare_bytes_ > bytes) {
    if (pool_.get() != nullptr) {
      cudaFreeAsync(spares_.front().data, stream_.get());
    } else {
      cudaFree(spares_.front().data);
    }
    spare_bytes_ -= spares_.front().bytes;
    spares_.erase(spares_.begin());
  }
}

absl::StatusOr<std::byte*> MemoryPool::TakeFromPool(int64_t bytes) {
  void* data = nullptr;
  if (pool_.get() == nullptr) {
    REMUL_RETURN_IF_ERROR(Check(cudaMalloc(&data, bytes), "allocate memory"));
    return static_cast<std::byte*>(data);
  }
  REMUL_RETURN_IF_ERROR(
      Check(cudaMallocFromPoolAsync(&data, bytes, pool_.get(), stream_.get()),
            "allocate memory"));
  // This fails only once the GPU is lost.
  REMUL_RETURN_IF_ERROR(
      Check(cudaStreamSynchronize(stream_.get()), "allocate memory"));
  return static_cast<std::byte*>(data);
}

void MemoryPool::TrimPool(int64_t bytes) {
  // The pool keeps what it has not yet seen freed.
  cudaStreamSynchronize(stream_.get());
  cudaMemPoolTrimTo(pool_.get(), std::max<int64_t>(bytes, 0));
}

}  // namespace remul::server
