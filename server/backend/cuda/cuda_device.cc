#include <array>
#include <cstdlib>
#include <functional>
#include <memory>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/backend/cuda/driver.h"
#include "server/backend/cuda/handles.h"
#include "server/backend/cuda/kernels.h"
#include "server/backend/cuda/launch_graph.h"
#include "server/backend/cuda/lt_plan.h"
#include "server/backend/cuda/marked_stream.h"
#include "server/backend/cuda/memory_pool.h"
#include "server/backend/cuda/row_kernels.h"
#include "server/backend/cuda/search.h"
#include "server/backend/cuda/selecting_gemm.h"
#include "server/backend/cuda/thin_gemm.h"
#include "server/backend/cuda/virtual_memory.h"
#include "server/backend/cuda_module.h"
#include "server/backend/fallbacks.h"
#include "server/core/limits.h"

namespace remul::server {
namespace {

DeviceTraits TraitsOf(const cudaDeviceProp& properties, int64_t free_bytes,
                      const CudaOptions& options) {
  // Rates are for one multiprocessor. Only the x.0 chips have quick f64.
  const double units = properties.multiProcessorCount;
  const bool hopper = properties.major >= 9;
  const bool data_centre = properties.minor == 0 && properties.major < 12;
  const size_t version = cublasLtGetVersion();
  return {
      .kind = "cuda",
      .name = properties.name,
      .library = absl::StrFormat("cuBLASLt %d.%d.%d", version / 10000,
                                 version / 100 % 100, version % 100),
      .memory_bytes = free_bytes / 10 * 9,
      .workspace_bytes = options.workspace_bytes,
      .algorithms = options.algorithms,
      .alignment = kCudaAlignment,
      .has_fp8 = 10 * properties.major + properties.minor >= 89,
      .fuses = true,
      .selects = HasSelectingGemm(),
      .pin_piece_bytes = 32 * kMiB,
      .f64_flops = units * (data_centre ? (hopper ? 450e9 : 160e9) : 7e9),
      .f32_flops = units * (hopper ? 390e9 : 200e9),
      .half_flops = units * (data_centre ? (hopper ? 5.8e12 : 2.4e12) : 1e12),
      .link_bytes_per_second = hopper ? 48e9 : 24e9,
      .memory_bytes_per_second =
          units * (data_centre ? (hopper ? 24e9 : 14e9) : 7e9),
      .launch_seconds = 1e-5,
      .step_seconds = 2e-3,
      .multiprocessors = properties.multiProcessorCount,
  };
}

// For one of our own kernels.
struct OwnPlan final : GemmPlan {
  explicit OwnPlan(const GemmShape& shape) : shape(shape) {}
  GemmShape shape;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal) : ordinal_(ordinal) {}
  ~CudaDevice() override { Enter(); }

  absl::Status Open(const CudaOptions& options, bool pooled) {
    REMUL_RETURN_IF_ERROR(Check(Enter(), "open the GPU"));
    cudaDeviceProp properties{};
    REMUL_RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&properties, ordinal_),
                                "describe the GPU"));
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    REMUL_RETURN_IF_ERROR(
        Check(cudaMemGetInfo(&free_bytes, &total_bytes), "measure its memory"));
    mutable_traits() =
        TraitsOf(properties, static_cast<int64_t>(free_bytes), options);
    mutable_traits().page_bytes = GpuPageBytes(ordinal_);

    int count = 0;
    REMUL_RETURN_IF_ERROR(Check(cudaGetDeviceCount(&count), "count the GPUs"));
    has_peers_ = count > 1;

    int low = 0;
    int high = 0;
    REMUL_RETURN_IF_ERROR(Check(cudaDeviceGetStreamPriorityRange(&low, &high),
                                "find its priorities"));
    for (MarkedStream& stream : streams_) {
      REMUL_RETURN_IF_ERROR(
          stream.Open(&stream == &Of(Stream::kExpress) ? high : low));
    }
    REMUL_RETURN_IF_ERROR(pool_.Open(ordinal_, high, pooled));
    REMUL_ASSIGN_OR_RETURN(const DeviceResource probe, Allocate(256));
    REMUL_RETURN_IF_ERROR(
        RunOneKernel(properties, probe.get(), Of(Stream::kCompute).get()));
    is_hopper_ = properties.major == 9;
    for (DeviceResource& workspace : workspaces_) {
      if (options.workspace_bytes == 0) break;
      REMUL_ASSIGN_OR_RETURN(workspace, Allocate(options.workspace_bytes));
    }
    return Check(cublasLtCreate(lt_.out()), "start");
  }

  bool is_hopper() const { return is_hopper_; }

  absl::StatusOr<DeviceResource> Allocate(int64_t bytes) override {
    Enter();
    REMUL_ASSIGN_OR_RETURN(std::byte* const data, pool_.Take(bytes));
    return DeviceResource(data, [this, bytes](std::byte* memory) {
      Enter();
      pool_.Give(memory, bytes);
    });
  }

  void LimitCache(int64_t bytes) override {
    Enter();
    pool_.SetLimit(bytes);
  }

  absl::StatusOr<DeviceResource> ReserveAddresses(int64_t bytes) override {
    return ReserveGpuAddresses(ordinal_, bytes);
  }

  absl::StatusOr<std::unique_ptr<DevicePages>> AllocatePages(
      int64_t bytes) override {
    auto pages = AllocateGpuPages(ordinal_, bytes);
    if (!absl::IsResourceExhausted(pages.status())) return pages;
    // Another process has taken some of the GPU, but the pool may have enough.
    pool_.FreeCached();
    return AllocateGpuPages(ordinal_, bytes);
  }

  absl::StatusOr<DeviceResource> Pin(std::span<std::byte> pages) override {
    Enter();
    REMUL_RETURN_IF_ERROR(Check(
        cudaHostRegister(pages.data(), pages.size(),
                         cudaHostRegisterPortable | cudaHostRegisterMapped),
        "pin memory"));
    return DeviceResource(pages.data(), [this](std::byte* data) {
      Enter();
      cudaHostUnregister(data);
    });
  }

  absl::Status Transfer(Stream stream, const PitchedCopy& copy) override {
    cudaStream_t queue = Use(stream).get();
    if (const int source = SourceOf(copy); source != ordinal_) {
      // A plain copy cannot reach another GPU's pool or pages.
      return Check(cudaMemcpyPeerAsync(copy.to, ordinal_, copy.from, source,
                                       copy.width, queue),
                   "copy from another GPU");
    }
    return Check(copy.height == 1
                     ? cudaMemcpyAsync(copy.to, copy.from, copy.width,
                                       cudaMemcpyDefault, queue)
                     : cudaMemcpy2DAsync(copy.to, copy.to_pitch, copy.from,
                                         copy.from_pitch, copy.width,
                                         copy.height, cudaMemcpyDefault, queue),
                 "copy");
  }

  absl::Status Repack(Stream stream, const StridedCopy& copy) override {
    return Check(LaunchRepack(copy, Use(stream).get()), "launch a copy");
  }

  absl::Status Combine(Stream stream, const Combination& combination) override {
    return Check(LaunchCombine(combination, Use(stream).get()), "launch a sum");
  }

  absl::Status Select(Stream stream, const Selection& selection) override {
    return Check(LaunchSelect(selection, Use(stream).get()),
                 "launch a selection");
  }

  absl::Status Rank(Stream stream, const Ranking& ranking) override {
    return Check(LaunchRank(ranking, Use(stream).get()), "launch a ranking");
  }

  absl::Status MapRows(Stream stream, const RowPass& pass) override {
    return Check(LaunchMapRows(pass, Use(stream).get()), "launch a row pass");
  }

  absl::Status Attend(Stream stream, const Attention& attention) override {
    return Check(LaunchAttend(attention, Use(stream).get()),
                 "launch an attention");
  }

  absl::Status Pool(Stream stream, const Pooling& pooling) override {
    return Check(LaunchPool(pooling, Use(stream).get()), "launch a pooling");
  }

  absl::Status Search(Stream stream, const SearchStep& step) override {
    cudaStream_t queue = Use(stream).get();
    REMUL_RETURN_IF_ERROR(Check(LaunchScan(step, queue), "launch a scan"));
    return Check(LaunchTrim(step, queue), "launch a trim");
  }

  absl::StatusOr<std::unique_ptr<GemmPlan>> Plan(
      const GemmShape& shape) override {
    if (shape.selected_cols > 0 || SuitsThinGemm(shape))
      return std::make_unique<OwnPlan>(shape);
    Enter();
    return LtPlan::Create(lt_.get(), shape, traits().algorithms);
  }

  absl::Status Gemm(Stream stream, const GemmPlan& plan,
                    const GemmArgs& args) override {
    if (const auto* own = dynamic_cast<const OwnPlan*>(&plan)) {
      cudaStream_t queue = Use(stream).get();
      return Check(own->shape.selected_cols > 0
                       ? LaunchSelectingGemm(own->shape, args, queue)
                       : LaunchThinGemm(own->shape, args,
                                        traits().multiprocessors, queue),
                   "launch a product");
    }
    std::byte* workspace =
        workspaces_[stream == Stream::kExpress ? 1 : 0].get();
    return static_cast<const LtPlan&>(plan).Run(lt_.get(), args, workspace,
                                                Use(stream).get());
  }

  absl::Status GemmGroup(Stream stream, const ProductGroup& group) override {
    return Check(LaunchProductGroup(group, Use(stream).get()),
                 "launch a group of products");
  }

  absl::Status Split(Stream stream, const Splitting& splitting) override {
    return Check(LaunchSplit(splitting, Use(stream).get()), "launch a split");
  }

  absl::Status Unscale(Stream stream, const Unscaling& unscaling) override {
    return Check(LaunchUnscale(unscaling, Use(stream).get()),
                 "launch an unscaling");
  }

  absl::StatusOr<std::unique_ptr<CapturedLaunches>> Capture(
      Stream stream, absl::FunctionRef<absl::Status()> queue) override {
    return LaunchGraph::Capture(Use(stream).get(), queue);
  }

  absl::Status Replay(Stream stream,
                      const CapturedLaunches& launches) override {
    return static_cast<const LaunchGraph&>(launches).Launch(Use(stream).get());
  }

  absl::StatusOr<Mark> Record(Stream stream) override {
    return Use(stream).Record();
  }

  absl::Status Wait(Stream stream, Stream other, Mark mark) override {
    return Use(stream).WaitFor(Of(other), mark);
  }

  absl::StatusOr<Mark> Reached(Stream stream) override {
    return Use(stream).Reached();
  }

 private:
  cudaError_t Enter() const { return EnterGpu(ordinal_); }

  // The GPU whose memory is copied, or this one for the host's.
  int SourceOf(const PitchedCopy& copy) const {
    cudaPointerAttributes memory{};
    const bool on_gpu =
        has_peers_ && copy.height == 1 &&
        Check(cudaPointerGetAttributes(&memory, copy.from), "find memory")
            .ok() &&
        memory.type == cudaMemoryTypeDevice;
    return on_gpu ? memory.device : ordinal_;
  }

  MarkedStream& Of(Stream stream) { return streams_[static_cast<int>(stream)]; }
  MarkedStream& Use(Stream stream) {
    Enter();
    return Of(stream);
  }

  const int ordinal_;
  bool has_peers_ = false;
  bool is_hopper_ = false;

  std::array<MarkedStream, kStreams> streams_;
  MemoryPool pool_;
  // For the two streams that multiply.
  std::array<DeviceResource, 2> workspaces_;
  Owned<cublasLtHandle_t, cublasLtDestroy> lt_;
};

class Module final : public CudaModule {
 public:
  Module() {
    // With these set, cuBLAS may compute f32 and f64 with fewer bits.
    for (const char* name :
         {"NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION",
          "CUBLAS_EMULATE_DOUBLE_PRECISION"}) {
      const char* value = std::getenv(name);
      if (value != nullptr && std::string_view(value) != "0") {
        environment_ = absl::InvalidArgumentError(
            absl::StrFormat("%s is \"%s\", which would make results less "
                            "precise than their type; unset it",
                            name, value));
      }
    }
  }

  std::string DescribeDriver() override { return DescribeCudaDriver(); }
  absl::StatusOr<int> CountDevices() override { return CountCudaDevices(); }

  absl::StatusOr<std::unique_ptr<Device>> Open(
      int ordinal, const CudaOptions& options) override {
    REMUL_RETURN_IF_ERROR(environment_);
    REMUL_ASSIGN_OR_RETURN(GpuFeatures missing, MissingFeatures(ordinal));
    missing |= options.without;
    auto device = std::make_unique<CudaDevice>(ordinal);
    REMUL_RETURN_IF_ERROR(device->Open(options, !missing.memory_pools));
    missing.virtual_memory |= device->traits().page_bytes == 0;
    // The contract suite has shown that Hopper has them all.
    if (!device->is_hopper()) missing |= FeaturesWithoutAlgorithms(*device);
    return WithFallbacks(std::move(device), missing,
                         std::bind_front(KernelAddressOn, ordinal));
  }

 private:
  absl::Status environment_;
};

}  // namespace

CudaModule* RemulCudaModule() {
  static Module instance;
  return &instance;
}

}  // namespace remul::server
