// A square product from pinned host memory to pinned host memory, as an expert
// would write it in CUDA. Panels of B's columns and of A's rows go up by turns.
// After each, the strip of D that it completes is multiplied and sent down, on
// streams of their own. The figure is that of the quickest number of panels.
#include <algorithm>
#include <cstdint>
#include <map>
#include <string_view>
#include <type_traits>

#include "tests/bench/cuda_handles.h"
#include "tests/bench/measure.h"
#include "tests/bench/operands.h"

namespace remul::bench {
namespace {

struct Rectangle {
  int64_t row;
  int64_t column;
  int64_t rows;
  int64_t columns;
};

template <typename T, cudaDataType kType>
class PanelProduct {
 public:
  explicit PanelProduct(int64_t n) : n_(n) {
    REMUL_MUST_CUDA(
        cudaEventCreateWithFlags(event_.out(), cudaEventDisableTiming));
    REMUL_MUST_CUDA(cublasCreate(blas_.out()));
    REMUL_MUST_CUDA(cublasSetStream(blas_.get(), compute_.get()));
    REMUL_MUST_CUDA(cublasSetMathMode(
        blas_.get(), CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  }

  // `panels` must divide n.
  void Multiply(const T* a, const T* b, T* d, int panels) const {
    const int64_t size = n_ / panels;
    for (int64_t at = 0; at < n_; at += size) {
      Copy(b, On(b_), {0, at, n_, size}, up_);
      if (at > 0) Complete({0, at, at, size}, d);
      Copy(a, On(a_), {at, 0, size, n_}, up_);
      Complete({at, 0, size, at + size}, d);
    }
    REMUL_MUST_CUDA(cudaStreamSynchronize(down_.get()));
  }

 private:
  static constexpr bool kDouble = std::is_same_v<T, double>;

  static T* On(const DeviceMemory& memory) {
    return static_cast<T*>(memory.get());
  }

  void Copy(const T* from, T* to, const Rectangle& part,
            const Stream& stream) const {
    const int64_t first = part.row * n_ + part.column;
    const size_t pitch = n_ * sizeof(T);
    REMUL_MUST_CUDA(cudaMemcpy2DAsync(to + first, pitch, from + first, pitch,
                                      part.columns * sizeof(T), part.rows,
                                      cudaMemcpyDefault, stream.get()));
  }

  void Order(const Stream& first, const Stream& then) const {
    REMUL_MUST_CUDA(cudaEventRecord(event_.get(), first.get()));
    REMUL_MUST_CUDA(cudaStreamWaitEvent(then.get(), event_.get(), 0));
  }

  // Seen in column order, D = A B is B A.
  void Complete(const Rectangle& strip, T* d) const {
    const std::conditional_t<kDouble, double, float> alpha = 1, beta = 0;
    Order(up_, compute_);
    REMUL_MUST_CUDA(cublasGemmEx_64(
        blas_.get(), CUBLAS_OP_N, CUBLAS_OP_N, strip.columns, strip.rows, n_,
        &alpha, On(b_) + strip.column, kType, n_, On(a_) + strip.row * n_,
        kType, n_, &beta, On(d_) + strip.row * n_ + strip.column, kType, n_,
        kDouble ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
        CUBLAS_GEMM_DEFAULT));
    Order(compute_, down_);
    Copy(On(d_), d, strip, down_);
  }

  int64_t n_;
  DeviceMemory a_{n_ * n_ * sizeof(T)};
  DeviceMemory b_{n_ * n_ * sizeof(T)};
  DeviceMemory d_{n_ * n_ * sizeof(T)};
  Stream up_;
  Stream compute_;
  Stream down_;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
  Owned<cublasHandle_t, cublasDestroy> blas_;
};

template <typename T, cudaDataType kType>
void Run(int64_t n) {
  if (n % 16 != 0) Fail("N must be a multiple of 16");
  REMUL_MUST_CUDA(cudaSetDeviceFlags(cudaDeviceScheduleSpin));
  const PinnedArray<T> a(n * n), b(n * n), d(n * n);
  FillRandom(a.span(), /*seed=*/1);
  FillRandom(b.span(), /*seed=*/2);
  const PanelProduct<T, kType> product(n);

  std::map<double, int> panels_by_time;
  for (const int panels : {4, 8, 16}) {
    panels_by_time[MedianSeconds(1, n > 8192 ? 1 : 5, [&] {
      product.Multiply(a.data(), b.data(), d.data(), panels);
    })] = panels;
  }
  const auto& [seconds, panels] = *panels_by_time.begin();
  std::fill_n(d.data(), n * n, T{});
  product.Multiply(a.data(), b.data(), d.data(), panels);
  Projection<T>(a.span(), b.span(), {n, n, n}).Check(d.span());
  PrintFigures({{"seconds", seconds}, {"panels", panels}});
}

}  // namespace
}  // namespace remul::bench

int main(int argc, char** argv) {
  namespace bench = remul::bench;
  const std::string_view type = argc == 3 ? argv[1] : "";
  if (type == "bf16") {
    bench::Run<bench::Bf16, CUDA_R_16BF>(bench::ParseCount(argv[2]));
  } else if (type == "f32") {
    bench::Run<float, CUDA_R_32F>(bench::ParseCount(argv[2]));
  } else if (type == "f64") {
    bench::Run<double, CUDA_R_64F>(bench::ParseCount(argv[2]));
  } else {
    bench::Fail("usage: bench_panels bf16|f32|f64 N");
  }
}
