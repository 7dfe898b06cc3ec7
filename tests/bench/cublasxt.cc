// A square product from pinned host memory to pinned host memory by cuBLASXt,
// at the quickest of its block sizes.
#include <cublasXt.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <string_view>

#include "tests/bench/cuda_handles.h"
#include "tests/bench/measure.h"
#include "tests/bench/operands.h"

namespace remul::bench {
namespace {

template <typename T, auto Gemm>
void Run(int64_t n) {
  const PinnedArray<T> a(n * n), b(n * n), d(n * n);
  FillRandom(a.span(), /*seed=*/1);
  FillRandom(b.span(), /*seed=*/2);
  const Projection<T> projection(a.span(), b.span(), {n, n, n});

  std::map<double, int> blocks_by_time;
  for (const int parts : {1, 2, 4, 8}) {
    const int block = std::max(static_cast<int>(n / parts), 1);
    Owned<cublasXtHandle_t, cublasXtDestroy> xt;
    int device = 0;
    REMUL_MUST_CUDA(cublasXtCreate(xt.out()));
    REMUL_MUST_CUDA(cublasXtDeviceSelect(xt.get(), 1, &device));
    REMUL_MUST_CUDA(cublasXtSetBlockDim(xt.get(), block));
    std::fill_n(d.data(), n * n, T{0});
    const T alpha = 1;
    const T beta = 0;
    // Seen in column order, D = A B is B A. The call blocks until D is whole.
    const double seconds = MedianSeconds(1, n > 8192 ? 3 : 5, [&] {
      REMUL_MUST_CUDA(Gemm(xt.get(), CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &alpha,
                           b.data(), n, a.data(), n, &beta, d.data(), n));
    });
    projection.Check(d.span());
    blocks_by_time[seconds] = block;
  }
  const auto& [seconds, block] = *blocks_by_time.begin();
  PrintFigures({{"seconds", seconds}, {"block", block}});
}

}  // namespace
}  // namespace remul::bench

int main(int argc, char** argv) {
  namespace bench = remul::bench;
  const std::string_view type = argc == 3 ? argv[1] : "";
  if (type == "f32") {
    bench::Run<float, cublasXtSgemm>(bench::ParseCount(argv[2]));
  } else if (type == "f64") {
    bench::Run<double, cublasXtDgemm>(bench::ParseCount(argv[2]));
  } else {
    bench::Fail("usage: bench_cublasxt f32|f64 N");
  }
}
