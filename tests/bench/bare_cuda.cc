// The small product as a program that owns the GPU would run it: a pinned copy
// up, cuBLASLt with a ready plan, a copy down, and a spinning wait. The figure
// is that of the quickest plan that cuBLASLt suggests.
#include <algorithm>
#include <vector>

#include "tests/bench/cuda_handles.h"
#include "tests/bench/lt_product.h"
#include "tests/bench/measure.h"
#include "tests/bench/operands.h"

namespace remul::bench {
namespace {

void Run() {
  REMUL_MUST_CUDA(cudaSetDeviceFlags(cudaDeviceScheduleSpin));
  const SmallProduct product;
  const PinnedArray<Bf16> x(kSmall), d(kSmall);
  std::copy_n(product.x().data(), kSmall, x.data());
  const LtProduct<Bf16> lt({.m = 1, .n = kSmall, .k = kSmall});
  lt.UploadB(product.w());

  std::vector<double> times;
  for (const cublasLtMatmulAlgo_t& plan : lt.Plans(8)) {
    lt.ClearD();
    times.push_back(MedianSeconds(500, 3000, [&] {
      lt.UploadA(x.span());
      lt.Multiply(plan);
      lt.DownloadD(d.span());
      lt.Wait();
    }));
    product.Check(d.span());
  }
  PrintFigures({{"seconds", *std::min_element(times.begin(), times.end())},
                {"first_plan_seconds", times.front()}});
}

}  // namespace
}  // namespace remul::bench

int main() { remul::bench::Run(); }
