// A product by cuBLASLt called directly, for the baselines.
#ifndef REMUL_TESTS_BENCH_LT_PRODUCT_H_
#define REMUL_TESTS_BENCH_LT_PRODUCT_H_

#include <cublasLt.h>

#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "tests/bench/cuda_handles.h"
#include "tests/bench/measure.h"
#include "tests/bench/operands.h"

namespace remul::bench {

template <typename T>
constexpr cudaDataType CudaTypeOf() {
  if constexpr (std::is_same_v<T, Bf16>) {
    return CUDA_R_16BF;
  } else if constexpr (std::is_same_v<T, E4m3>) {
    return CUDA_R_8F_E4M3;
  } else if constexpr (std::is_same_v<T, int8_t>) {
    return CUDA_R_8I;
  } else {
    static_assert(std::is_same_v<T, int32_t>);
    return CUDA_R_32I;
  }
}

// Holds A and B, of type T, and their product, of type D, on the device. The
// calls that queue work do so on one stream, and their host memory must stay
// valid until Wait() has returned.
template <typename T, typename D = T>
class LtProduct {
 public:
  explicit LtProduct(const Shape& shape) : shape_(shape) {
    REMUL_MUST_CUDA(cublasLtCreate(lt_.out()));
    REMUL_MUST_CUDA(cublasLtMatmulDescCreate(
        matmul_.out(), kInteger ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
        kInteger ? CUDA_R_32I : CUDA_R_32F));
    // Seen in column order, D = A B is B A.
    const auto [m, n, k, b_transposed] = shape;
    const int32_t op_b = b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    REMUL_MUST_CUDA(cublasLtMatmulDescSetAttribute(
        matmul_.get(), CUBLASLT_MATMUL_DESC_TRANSA, &op_b, sizeof(op_b)));
    Describe<T>(m, k, a_layout_);
    Describe<T>(b_transposed ? n : k, b_transposed ? k : n, b_layout_);
    Describe<D>(m, n, d_layout_);
  }

  // Up to `count` plans, and at least one, in cuBLASLt's order of preference.
  std::vector<cublasLtMatmulAlgo_t> Plans(int count) const {
    Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> wanted;
    REMUL_MUST_CUDA(cublasLtMatmulPreferenceCreate(wanted.out()));
    REMUL_MUST_CUDA(cublasLtMatmulPreferenceSetAttribute(
        wanted.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        &kWorkspaceBytes, sizeof(kWorkspaceBytes)));
    // Partial sums stay in the accumulator's type, as they do in remul.
    const uint32_t sums = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    REMUL_MUST_CUDA(cublasLtMatmulPreferenceSetAttribute(
        wanted.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &sums,
        sizeof(sums)));
    std::vector<cublasLtMatmulHeuristicResult_t> results(count);
    int found = 0;
    REMUL_MUST_CUDA(cublasLtMatmulAlgoGetHeuristic(
        lt_.get(), matmul_.get(), b_layout_.get(), a_layout_.get(),
        d_layout_.get(), d_layout_.get(), wanted.get(), count, results.data(),
        &found));
    results.resize(found);
    std::vector<cublasLtMatmulAlgo_t> plans;
    for (const auto& result : results) {
      if (result.state == CUBLAS_STATUS_SUCCESS) plans.push_back(result.algo);
    }
    if (plans.empty()) Fail("cuBLASLt has no plan for the product");
    return plans;
  }

  void UploadA(std::span<const T> a) const { Upload(a, a_); }
  void UploadB(std::span<const T> b) const { Upload(b, b_); }

  void ClearD() const {
    REMUL_MUST_CUDA(cudaMemsetAsync(
        d_.get(), 0, shape_.m * shape_.n * sizeof(D), stream_.get()));
  }

  void Multiply(const cublasLtMatmulAlgo_t& plan) const {
    Multiply(plan, d_.get());
  }

  // Writes the product to `d`, which may be pinned host memory.
  void Multiply(const cublasLtMatmulAlgo_t& plan, void* d) const {
    const std::conditional_t<kInteger, int32_t, float> alpha = 1, beta = 0;
    REMUL_MUST_CUDA(cublasLtMatmul(
        lt_.get(), matmul_.get(), &alpha, b_.get(), b_layout_.get(), a_.get(),
        a_layout_.get(), &beta, d, d_layout_.get(), d, d_layout_.get(), &plan,
        workspace_.get(), kWorkspaceBytes, stream_.get()));
  }

  void DownloadD(std::span<D> d) const {
    REMUL_MUST_CUDA(cudaMemcpyAsync(d.data(), d_.get(), d.size_bytes(),
                                    cudaMemcpyDeviceToHost, stream_.get()));
  }

  void Wait() const { REMUL_MUST_CUDA(cudaStreamSynchronize(stream_.get())); }

  const Stream& stream() const { return stream_; }

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  static constexpr bool kInteger = std::is_integral_v<D>;
  static constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;

  // Describes a packed row-major matrix, as its transpose in column order.
  template <typename Element>
  static void Describe(int64_t rows, int64_t cols, Layout& layout) {
    REMUL_MUST_CUDA(cublasLtMatrixLayoutCreate(
        layout.out(), CudaTypeOf<Element>(), cols, rows, cols));
  }

  void Upload(std::span<const T> values, const DeviceMemory& to) const {
    REMUL_MUST_CUDA(cudaMemcpyAsync(to.get(), values.data(),
                                    values.size_bytes(), cudaMemcpyHostToDevice,
                                    stream_.get()));
  }

  Shape shape_;
  DeviceMemory a_{shape_.m * shape_.k * sizeof(T)};
  DeviceMemory b_{shape_.k * shape_.n * sizeof(T)};
  DeviceMemory d_{shape_.m * shape_.n * sizeof(D)};
  DeviceMemory workspace_{kWorkspaceBytes};
  Stream stream_;
  Owned<cublasLtHandle_t, cublasLtDestroy> lt_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> matmul_;
  Layout a_layout_;
  Layout b_layout_;
  Layout d_layout_;
};

}  // namespace remul::bench

#endif  // REMUL_TESTS_BENCH_LT_PRODUCT_H_
