// The small product as a program that owns the GPU would run it: a pinned copy
// up, cuBLASLt with a ready plan, a copy down, and a spinning wait. The figure
// is that of the quickest plan that cuBLASLt suggests.
#include <cublasLt.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tests/bench/cuda_handles.h"
#include "tests/bench/measure.h"
#include "tests/bench/operands.h"

namespace remul::bench {
namespace {

constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;
constexpr size_t kRowBytes = kSmall * sizeof(Bf16);

class Loop {
 public:
  explicit Loop(const SmallProduct& product) : product_(product) {
    REMUL_MUST_CUDA(
        cudaStreamCreateWithFlags(stream_.out(), cudaStreamNonBlocking));
    REMUL_MUST_CUDA(cublasLtCreate(lt_.out()));
    REMUL_MUST_CUDA(cublasLtMatmulDescCreate(matmul_.out(), CUBLAS_COMPUTE_32F,
                                             CUDA_R_32F));
    // Seen in column order, the row x w is the column w x.
    REMUL_MUST_CUDA(cublasLtMatrixLayoutCreate(square_.out(), CUDA_R_16BF,
                                               kSmall, kSmall, kSmall));
    REMUL_MUST_CUDA(cublasLtMatrixLayoutCreate(column_.out(), CUDA_R_16BF,
                                               kSmall, 1, kSmall));
    std::copy_n(product.x().data(), kSmall, host_x_.data());
    REMUL_MUST_CUDA(cudaMemcpyAsync(w_.get(), product.w().data(),
                                    product.w().size_bytes(),
                                    cudaMemcpyHostToDevice, stream_.get()));
  }

  std::vector<cublasLtMatmulHeuristicResult_t> Plans() const {
    Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> wanted;
    REMUL_MUST_CUDA(cublasLtMatmulPreferenceCreate(wanted.out()));
    REMUL_MUST_CUDA(cublasLtMatmulPreferenceSetAttribute(
        wanted.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        &kWorkspaceBytes, sizeof(kWorkspaceBytes)));
    // Partial sums stay in f32, as they do in remul.
    const uint32_t sums = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    REMUL_MUST_CUDA(cublasLtMatmulPreferenceSetAttribute(
        wanted.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &sums,
        sizeof(sums)));
    int count = 8;
    std::vector<cublasLtMatmulHeuristicResult_t> plans(count);
    REMUL_MUST_CUDA(cublasLtMatmulAlgoGetHeuristic(
        lt_.get(), matmul_.get(), square_.get(), column_.get(), column_.get(),
        column_.get(), wanted.get(), static_cast<int>(plans.size()),
        plans.data(), &count));
    plans.resize(count);
    return plans;
  }

  // The median seconds of a call with that plan, whose result is checked.
  double Time(const cublasLtMatmulAlgo_t& plan) const {
    REMUL_MUST_CUDA(cudaMemsetAsync(d_.get(), 0, kRowBytes, stream_.get()));
    const double seconds = MedianSeconds(500, 3000, [&] { Call(plan); });
    product_.Check(host_d_.span());
    return seconds;
  }

 private:
  void Call(const cublasLtMatmulAlgo_t& plan) const {
    const float alpha = 1;
    const float beta = 0;
    REMUL_MUST_CUDA(cudaMemcpyAsync(x_.get(), host_x_.data(), kRowBytes,
                                    cudaMemcpyHostToDevice, stream_.get()));
    REMUL_MUST_CUDA(cublasLtMatmul(
        lt_.get(), matmul_.get(), &alpha, w_.get(), square_.get(), x_.get(),
        column_.get(), &beta, d_.get(), column_.get(), d_.get(), column_.get(),
        &plan, workspace_.get(), kWorkspaceBytes, stream_.get()));
    REMUL_MUST_CUDA(cudaMemcpyAsync(host_d_.data(), d_.get(), kRowBytes,
                                    cudaMemcpyDeviceToHost, stream_.get()));
    REMUL_MUST_CUDA(cudaStreamSynchronize(stream_.get()));
  }

  const SmallProduct& product_;
  PinnedArray<Bf16> host_x_{kSmall};
  PinnedArray<Bf16> host_d_{kSmall};
  DeviceMemory x_{kRowBytes};
  DeviceMemory w_{kSmall * kRowBytes};
  DeviceMemory d_{kRowBytes};
  DeviceMemory workspace_{kWorkspaceBytes};
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cublasLtHandle_t, cublasLtDestroy> lt_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> matmul_;
  Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy> square_;
  Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy> column_;
};

void Run() {
  REMUL_MUST_CUDA(cudaSetDeviceFlags(cudaDeviceScheduleSpin));
  const SmallProduct product;
  const Loop loop(product);
  std::vector<double> times;
  for (const auto& plan : loop.Plans()) {
    if (plan.state == CUBLAS_STATUS_SUCCESS) {
      times.push_back(loop.Time(plan.algo));
    }
  }
  if (times.empty()) Fail("cuBLASLt has no plan for the small product");
  PrintFigures({{"seconds", *std::min_element(times.begin(), times.end())},
                {"first_plan_seconds", times.front()}});
}

}  // namespace
}  // namespace remul::bench

int main() { remul::bench::Run(); }
