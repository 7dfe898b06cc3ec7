#include "server/backend/cpu/cpu_device.h"

#include <cblas.h>

#include <atomic>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "common/mapping.h"
#include "common/thread_pool.h"
#include "server/backend/cpu/host_pages.h"
#include "server/backend/cpu/kernels.h"
#include "server/backend/cpu/row_kernels.h"
#include "server/backend/cpu/search.h"

namespace remul::server {
namespace {

constexpr std::align_val_t kAlignment{256};

struct CpuPlan final : GemmPlan {
  explicit CpuPlan(const GemmShape& shape) : shape(shape) {}
  GemmShape shape;
};

// One thread runs the express stream and another the other three, in the order
// of the calls, which keeps every wait between those by itself.
class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int count) {
    const double threads = openblas_get_num_threads();
    mutable_traits() = {
        .kind = "cpu",
        .name = absl::StrCat("CPU (", openblas_get_corename(), ", ", threads,
                             " threads)"),
        .library = openblas_get_config(),
        .memory_bytes = HostMemoryBytes() / 2 / count,
        .is_host = true,
        .page_bytes = HostPageBytes(),
        .f64_flops = 25e9 * threads,
        .f32_flops = 50e9 * threads,
        .half_flops = 40e9 * threads,
        .link_bytes_per_second = 5e9,
        .memory_bytes_per_second = 5e9,
        .launch_seconds = 2e-6,
        // OpenBLAS packs its operands anew for each step, so short ones are
        // slow.
        .step_seconds = 0.2,
    };
  }

  absl::StatusOr<DeviceResource> Allocate(int64_t bytes) override {
    void* data = operator new(bytes, kAlignment, std::nothrow);
    if (data == nullptr) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the host cannot allocate ", bytes, " bytes"));
    }
    return DeviceResource(static_cast<std::byte*>(data), [](std::byte* memory) {
      operator delete(memory, kAlignment);
    });
  }

  absl::StatusOr<DeviceResource> ReserveAddresses(int64_t bytes) override {
    return ReserveHostAddresses(bytes);
  }

  absl::StatusOr<std::unique_ptr<DevicePages>> AllocatePages(
      int64_t bytes) override {
    return NewHostPages(bytes);
  }

  absl::StatusOr<DeviceResource> Pin(std::span<std::byte> /*pages*/) override {
    return DeviceResource();
  }

  absl::Status Transfer(Stream stream, const PitchedCopy& copy) override {
    return Queue(stream, [copy] { HostTransfer(copy); });
  }

  absl::Status Repack(Stream stream, const StridedCopy& copy) override {
    return Queue(stream,
                 [width = copy.width, axes = copy.axes,
                  parts = std::vector(copy.parts.begin(), copy.parts.end())] {
                   HostRepack({width, axes, parts});
                 });
  }

  absl::Status Combine(Stream stream, const Combination& combination) override {
    return Queue(stream, [combination] { HostCombine(combination); });
  }

  absl::Status Select(Stream stream, const Selection& selection) override {
    return Queue(stream, [selection] { HostSelect(selection); });
  }

  absl::Status Rank(Stream stream, const Ranking& ranking) override {
    return Queue(stream, [ranking] { HostRank(ranking); });
  }

  absl::Status MapRows(Stream stream, const RowPass& pass) override {
    return Queue(stream, [pass] { HostMapRows(pass); });
  }

  absl::Status Attend(Stream stream, const Attention& attention) override {
    return Queue(stream, [attention] { HostAttend(attention); });
  }

  absl::Status Pool(Stream stream, const Pooling& pooling) override {
    return Queue(stream, [pooling] { HostPool(pooling); });
  }

  absl::Status Search(Stream stream, const SearchStep& step) override {
    return Queue(stream, [step] { HostSearch(step); });
  }

  absl::StatusOr<std::unique_ptr<GemmPlan>> Plan(
      const GemmShape& shape) override {
    return std::make_unique<CpuPlan>(shape);
  }

  absl::Status Gemm(Stream stream, const GemmPlan& plan,
                    const GemmArgs& args) override {
    return Queue(stream, [shape = static_cast<const CpuPlan&>(plan).shape, args,
                          stream, &workspace = WorkerOf(stream).workspace] {
      HostGemm(shape, args, workspace, /*urgent=*/stream == Stream::kExpress);
    });
  }

  absl::StatusOr<Mark> Record(Stream stream) override {
    const int index = static_cast<int>(stream);
    const Mark mark = ++recorded_[index];
    Worker& worker = WorkerOf(stream);
    worker.thread.Post(
        [this, index, mark, tasks = std::exchange(worker.tasks, {})]() mutable {
          for (auto& task : tasks) task();
          reached_[index].store(mark, std::memory_order_release);
          absl::MutexLock lock(&waker_mutex_);
          if (waker_) waker_();
        });
    return mark;
  }

  absl::Status Wait(Stream stream, Stream other, Mark /*mark*/) override {
    if (&WorkerOf(stream) == &WorkerOf(other)) return absl::OkStatus();
    return absl::InternalError("the express stream takes no part in waits");
  }

  absl::StatusOr<Mark> Reached(Stream stream) override {
    return reached_[static_cast<int>(stream)].load(std::memory_order_acquire);
  }

  void SetWaker(const std::function<void()>& waker) override {
    absl::MutexLock lock(&waker_mutex_);
    waker_ = waker;
  }

 private:
  struct Worker {
    // Handed to the thread at the next mark, so that a step wakes it once.
    std::vector<absl::AnyInvocable<void()>> tasks;
    std::vector<float> workspace;
    ThreadPool thread{1};
  };

  Worker& WorkerOf(Stream stream) {
    return workers_[stream == Stream::kExpress ? 1 : 0];
  }

  absl::Status Queue(Stream stream, absl::AnyInvocable<void()> task) {
    WorkerOf(stream).tasks.push_back(std::move(task));
    return absl::OkStatus();
  }

  std::array<Mark, kStreams> recorded_ = {};
  std::array<std::atomic<Mark>, kStreams> reached_ = {};
  absl::Mutex waker_mutex_;
  std::function<void()> waker_ ABSL_GUARDED_BY(waker_mutex_);
  std::array<Worker, 2> workers_;
};

}  // namespace

std::unique_ptr<Device> OpenCpuDevice(int count) {
  return std::make_unique<CpuDevice>(count);
}

}  // namespace remul::server
