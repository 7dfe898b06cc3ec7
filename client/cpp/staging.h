#ifndef REMUL_CLIENT_CPP_STAGING_H_
#define REMUL_CLIENT_CPP_STAGING_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/local_connection.h"
#include "client/cpp/mutex.h"
#include "client/cpp/regions.h"

namespace remul::internal {

// Regions that plain arrays are copied through, kept for reuse because
// registering one is slow. Small blocks share a region. Thread-safe.
class Staging {
  // A region cut into equal blocks.
  struct Slab {
    std::unique_ptr<Region> region;
    std::string handle;
    int64_t block_bytes;
    std::vector<int64_t> free;
    int in_use = 0;
    bool retired = false;
  };
  using Slabs = std::list<Slab>;

 public:
  // Part of a region, or nothing. It must not outlive the Staging.
  class Block {
   public:
    // Its region's serial and its offset; zeros for nothing.
    using Id = std::pair<int64_t, int64_t>;

    Block() = default;
    Block(Block&& other) noexcept { *this = std::move(other); }
    Block& operator=(Block&& other) noexcept {
      std::swap(owner_, other.owner_);
      std::swap(slab_, other.slab_);
      std::swap(offset_, other.offset_);
      return *this;
    }
    ~Block() { Return(/*reusable=*/true); }

    Id id() const {
      return owner_ != nullptr ? Id(slab_->region->serial(), offset_) : Id();
    }
    const std::string& region() const { return slab_->handle; }
    // Bytes from the region's start.
    int64_t offset() const { return offset_; }
    std::byte* data() const { return slab_->region->data() + offset_; }

    // Gives it back now. A block that the server may yet write is not reusable.
    void Return(bool reusable) {
      if (owner_) std::exchange(owner_, nullptr)->Put(slab_, offset_, reusable);
    }

   private:
    friend class Staging;

    Staging* owner_ = nullptr;
    Slabs::iterator slab_;
    int64_t offset_ = 0;
  };

  Staging(std::shared_ptr<LocalConnection> connection, int64_t max_idle_bytes)
      : connection_(std::move(connection)), max_idle_bytes_(max_idle_bytes) {}

  // Nothing if a region would have to be made.
  Block TakeIdle(int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<Block> Take(int64_t bytes, Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Registers `region`, and drops idle regions if the server is short of room.
  absl::StatusOr<std::string> Register(Region& region, Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Drops the idle regions.
  void Clear() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  Block TakeFrom(Slabs::iterator slab) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Put(Slabs::iterator slab, int64_t offset, bool reusable)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Moves the longest idle slabs to `dropped` until `keep_bytes` are left.
  void Trim(int64_t keep_bytes, Slabs& dropped)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<LocalConnection> connection_;
  const int64_t max_idle_bytes_;
  Mutex mutex_;
  // The last used comes first.
  Slabs slabs_ ABSL_GUARDED_BY(mutex_);
  int64_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_STAGING_H_
