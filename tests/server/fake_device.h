#ifndef REMUL_TESTS_SERVER_FAKE_DEVICE_H_
#define REMUL_TESTS_SERVER_FAKE_DEVICE_H_

#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <random>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "server/backend/device.h"
#include "server/backend/gpu_features.h"

namespace remul::server {

// A fake GPU that is as strict as a real one and less forgiving. Its memory
// starts as NaN. Work waits until nothing more is being queued, and then
// streams run in a random order, so a missing wait gives a wrong result. Work
// that breaks Device's contract, or touches freed memory, fails the test.
class FakeDevice final : public Device {
 public:
  // What it has been asked to do.
  struct Counts {
    std::atomic<int> allocations = 0;
    std::atomic<int> pins = 0;
    // What AllocatePages has given and is still held, and the last LimitCache.
    std::atomic<int64_t> page_bytes = 0;
    std::atomic<int64_t> cache_limit = 0;
    std::atomic<int> plans = 0;
    std::atomic<int> copies = 0;
    // A group counts as one.
    std::atomic<int> gemms = 0;
    std::atomic<int> selecting_gemms = 0;
    std::atomic<int64_t> split_lines = 0;
    std::atomic<int> row_passes = 0;
    std::atomic<int> captures = 0;
    std::atomic<int> replays = 0;
    // That of the latest Gemm to be queued.
    std::atomic<int> last_algorithm = 0;
  };
  // Each holds for as long as it is set.
  struct Faults {
    std::atomic<bool> allocation = false;
    std::atomic<bool> launch = false;
    std::atomic<bool> lost = false;
    // No work runs.
    std::atomic<bool> stalled = false;
    // A product of f16 has a wrong first element.
    std::atomic<bool> wrong = false;
    // Plan finds no algorithm for a GELU after bf16, or for an A of e5m2.
    std::atomic<bool> no_gelu = false;
    std::atomic<bool> no_fp8 = false;
  };

  // It obeys `faults`, which outlive it, or else faults of its own.
  explicit FakeDevice(Faults* faults = nullptr);

  // As a GPU is opened: with the fallbacks for what is `missing`, and for what
  // it has no algorithms for.
  static std::unique_ptr<Device> OpenWithout(GpuFeatures missing,
                                             Faults* faults = nullptr);

  Counts& counts() { return counts_; }
  Faults& faults() { return faults_; }

  absl::StatusOr<DeviceResource> Allocate(int64_t bytes) override;
  void LimitCache(int64_t bytes) override { counts_.cache_limit = bytes; }
  absl::StatusOr<DeviceResource> ReserveAddresses(int64_t bytes) override;
  absl::StatusOr<std::unique_ptr<DevicePages>> AllocatePages(
      int64_t bytes) override;
  absl::StatusOr<DeviceResource> Pin(std::span<std::byte> pages) override;
  absl::Status Transfer(Stream stream, const PitchedCopy& copy) override;
  absl::Status Repack(Stream stream, const StridedCopy& copy) override;
  absl::Status Combine(Stream stream, const Combination& combination) override;
  absl::Status Select(Stream stream, const Selection& selection) override;
  absl::Status Rank(Stream stream, const Ranking& ranking) override;
  absl::Status MapRows(Stream stream, const RowPass& pass) override;
  absl::Status Attend(Stream stream, const Attention& attention) override;
  absl::Status Pool(Stream stream, const Pooling& pooling) override;
  absl::Status Search(Stream stream, const SearchStep& step) override;
  absl::StatusOr<std::unique_ptr<CapturedLaunches>> Capture(
      Stream stream, absl::FunctionRef<absl::Status()> queue) override;
  absl::Status Replay(Stream stream, const CapturedLaunches& launches) override;
  absl::StatusOr<std::unique_ptr<GemmPlan>> Plan(
      const GemmShape& shape) override;
  absl::Status Gemm(Stream stream, const GemmPlan& plan,
                    const GemmArgs& args) override;
  // fake_kernels.cc
  absl::Status GemmGroup(Stream stream, const ProductGroup& group) override;
  absl::Status Split(Stream stream, const Splitting& splitting) override;
  absl::Status Unscale(Stream stream, const Unscaling& unscaling) override;
  absl::StatusOr<Mark> Record(Stream stream) override;
  absl::Status Wait(Stream stream, Stream other, Mark mark) override;
  absl::StatusOr<Mark> Reached(Stream stream) override;

 private:
  // False if it has to wait.
  using Task = absl::AnyInvocable<bool()>;

  struct Queue {
    std::deque<Task> tasks;
    Mark recorded = 0;
    Mark reached = 0;
  };

  Queue& Of(Stream stream) { return queues_[static_cast<int>(stream)]; }
  absl::Status Launch(Stream stream, absl::AnyInvocable<void()> work);
  void RunSome();
  // Fails the test unless kernels can reach all of it, in device memory or,
  // with Space::kHost, in pinned memory too.
  static bool Reaches(const MatrixBatch& matrices);

  Counts counts_;
  Faults own_faults_;
  Faults& faults_;
  std::array<Queue, kStreams> queues_;
  // If not, its kernels reach pinned memory only at a second address.
  bool has_host_pointers_ = true;
  int polls_since_work_ = 0;
  std::mt19937 random_{7};
  std::vector<float> workspace_;
};

}  // namespace remul::server

#endif  // REMUL_TESTS_SERVER_FAKE_DEVICE_H_
