#ifndef REMUL_SERVER_BACKEND_DEVICE_H_
#define REMUL_SERVER_BACKEND_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/backend/operations.h"
#include "server/backend/row_operations.h"
#include "server/backend/search_operations.h"

namespace remul::server {

// See emulation.h and product_group.h.
struct ProductGroup;
struct Splitting;
struct Unscaling;

// Work on a stream runs in order. Streams run side by side.
enum class Stream : uint8_t {
  kUpload,
  kCompute,
  kDownload,
  // For small jobs, copies included. It has priority over the others.
  kExpress,
};
inline constexpr int kStreams = 4;

// A point in a stream. Marks count up from 1, and 0 is always reached.
using Mark = uint64_t;

// What the code above a device needs to know in order to plan for it.
struct DeviceTraits {
  // Counts a complex multiplication and addition as two, like a real one.
  double FlopsPerSecond(DType input, bool tf32 = false) const {
    const double real = input == DType::kF64 || input == DType::kC128
                            ? f64_flops
                        : SizeOf(input) < 4 ? half_flops
                        : tf32 && !is_host  ? half_flops / 2
                                            : f32_flops;
    return IsComplex(input) ? real / 4 : real;
  }
  // Whether Gemm takes such operands as they are. Else they go as f16.
  bool Takes(DType a, DType b) const {
    return is_host || !IsFp8(a) ||
           (has_fp8 && (a == DType::kF8E4M3 || b == DType::kF8E4M3));
  }
  // What it has taken for itself: a workspace for each stream that multiplies.
  int64_t own_bytes() const { return 2 * workspace_bytes; }
  // Bytes from `address` to the end of its pinned piece.
  int64_t BytesToPieceEnd(const std::byte* address) const {
    return pin_piece_bytes -
           reinterpret_cast<intptr_t>(address) % pin_piece_bytes;
  }

  std::string kind;
  std::string name;
  std::string library;
  // What the server uses of it by default.
  int64_t memory_bytes = 0;
  // What one Gemm may use besides its operands.
  int64_t workspace_bytes = 0;
  // The most algorithms that a plan has.
  int algorithms = 1;
  // Gemm is quickest if addresses, strides and contiguous sizes are multiples
  // of this many bytes, and 8-bit operands need that. A power of two.
  int64_t alignment = 1;
  // It is the host: Gemm takes host memory, Pin and Transfer are not needed,
  // and it calls its waker. On any other device, 8-bit operands must be
  // contiguous along k, and n must then be a multiple of 4.
  bool is_host = false;
  bool has_fp8 = false;
  // Gemm can add a bias and apply an activation.
  bool fuses = false;
  // Gemm takes GemmShape::selected_cols.
  bool selects = false;
  // Host memory is pinned in pieces that end at addresses which are multiples
  // of this, and no Transfer crosses such an address.
  int64_t pin_piece_bytes = 0;
  // The unit of ReserveAddresses and AllocatePages, or 0 if it has neither.
  int64_t page_bytes = 0;

  // Rough rates, for cutting jobs and comparing loads.
  double f64_flops = 0;
  double f32_flops = 0;
  double half_flops = 0;
  double link_bytes_per_second = 0;
  double memory_bytes_per_second = 0;
  double launch_seconds = 0;
  // The longest that one step of a job should take.
  double step_seconds = 0;
  // How many parts of a product's result a GPU computes at once.
  int multiprocessors = 1;
};

// Gives back what a device handed out. Any thread may drop one, once no
// unfinished work uses it.
using DeviceResource =
    std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// Whole pages of device memory, which hold anything and have no address until
// they are mapped. Any thread may use or drop them.
class DevicePages {
 public:
  virtual ~DevicePages() = default;

  // Puts them at unused addresses from ReserveAddresses, until the result is
  // dropped. The pages and the reservation must outlive it. Unless the device
  // is the host, they may be in several places at once.
  virtual absl::StatusOr<DeviceResource> MapAt(std::byte* address) = 0;
};

// The ways to run one GemmShape, which only the device that made it
// understands. It may be dropped while work that uses it is unfinished.
class GemmPlan {
 public:
  virtual ~GemmPlan() = default;

  // One or more, the most promising first. Devices of one name, library and
  // number of algorithms list the same ones.
  virtual int algorithms() const { return 1; }
};

// Launches that can be queued again as one, which only the device that captured
// them understands. It may be dropped while they are unfinished.
class CapturedLaunches {
 public:
  virtual ~CapturedLaunches() = default;
};

// Memory, and ordered streams of work on it. A device decides nothing and
// trusts its arguments.
//
// The calls up to Pin are thread-safe. One thread makes all others. Those that
// take a stream queue work and return at once; memory must stay valid until a
// later mark of that stream has been reached.
class Device {
 public:
  virtual ~Device() = default;

  const DeviceTraits& traits() const { return traits_; }
  // Only until the device is put to use.
  DeviceTraits& mutable_traits() { return traits_; }

  // `bytes` is above 0. The memory holds anything and is aligned to 256 bytes.
  virtual absl::StatusOr<DeviceResource> Allocate(int64_t bytes) = 0;
  // Allocate may cache what is given back. From now on the cache shrinks so
  // that it and the allocations in use come to no more than `bytes`.
  virtual void LimitCache(int64_t /*bytes*/) {}
  // For memory that grows in place. Both take a multiple of page_bytes, and are
  // far slower than Allocate.
  virtual absl::StatusOr<DeviceResource> ReserveAddresses(int64_t bytes) = 0;
  virtual absl::StatusOr<std::unique_ptr<DevicePages>> AllocatePages(
      int64_t bytes) = 0;
  // Lets all devices of this kind reach the pages, at their host addresses. It
  // holds up other threads' calls while it runs, and so does undoing it.
  virtual absl::StatusOr<DeviceResource> Pin(std::span<std::byte> pages) = 0;

  // Copies by a copy engine, which is quickest for long rows. A single row may
  // come from another device.
  virtual absl::Status Transfer(Stream stream, const PitchedCopy& copy) = 0;
  // Copies by one kernel launch, in device memory or pinned memory.
  virtual absl::Status Repack(Stream stream, const StridedCopy& copy) = 0;
  virtual absl::Status Combine(Stream stream,
                               const Combination& combination) = 0;
  virtual absl::Status Select(Stream stream, const Selection& selection) = 0;
  virtual absl::Status Rank(Stream stream, const Ranking& ranking) = 0;
  virtual absl::Status MapRows(Stream stream, const RowPass& pass) = 0;
  virtual absl::Status Attend(Stream stream, const Attention& attention) = 0;
  virtual absl::Status Pool(Stream stream, const Pooling& pooling) = 0;
  virtual absl::Status Search(Stream stream, const SearchStep& step) = 0;

  // Slow: cache the result.
  virtual absl::StatusOr<std::unique_ptr<GemmPlan>> Plan(
      const GemmShape& shape) = 0;
  // On kCompute or kExpress. d may also be in pinned memory, and so may a and b
  // if they are tiny.
  virtual absl::Status Gemm(Stream stream, const GemmPlan& plan,
                            const GemmArgs& args) = 0;

  // The host is never asked for these three.
  virtual absl::Status GemmGroup(Stream /*stream*/,
                                 const ProductGroup& /*group*/) {
    return absl::UnimplementedError("this device groups no products");
  }
  virtual absl::Status Split(Stream /*stream*/,
                             const Splitting& /*splitting*/) {
    return absl::UnimplementedError("this device emulates no products");
  }
  virtual absl::Status Unscale(Stream /*stream*/,
                               const Unscaling& /*unscaling*/) {
    return absl::UnimplementedError("this device emulates no products");
  }

  // Captures the products and row operations that `queue` puts on `stream`,
  // instead of running them. The host gains nothing by that, and gives null.
  virtual absl::StatusOr<std::unique_ptr<CapturedLaunches>> Capture(
      Stream /*stream*/, absl::FunctionRef<absl::Status()> /*queue*/) {
    return nullptr;
  }
  // On the stream that they were captured from.
  virtual absl::Status Replay(Stream /*stream*/,
                              const CapturedLaunches& /*launches*/) {
    return absl::UnimplementedError("this device captures no launches");
  }

  // Marks the end of what has been queued on `stream`.
  virtual absl::StatusOr<Mark> Record(Stream stream) = 0;
  // Later work on `stream` waits until `other` has reached `mark`.
  virtual absl::Status Wait(Stream stream, Stream other, Mark mark) = 0;
  // The last mark that `stream` has reached. An error from Record, Wait or
  // Reached means that the device is lost and runs nothing more.
  virtual absl::StatusOr<Mark> Reached(Stream stream) = 0;

  // A host device calls `waker`, on any thread, when it reaches a mark. Others
  // have to be polled. No call of an earlier waker outlasts this one.
  virtual void SetWaker(const std::function<void()>& /*waker*/) {}

 private:
  DeviceTraits traits_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_DEVICE_H_
