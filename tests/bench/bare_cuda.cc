// Small products as a program that owns the GPU would run them, ROWS rows at a
// time: a pinned copy up, cuBLASLt with a ready plan, a copy down, and a
// spinning wait. "seconds" is that with the quickest plan that cuBLASLt
// suggests. "best_seconds" may also write the result straight to host memory,
// and replay the work as a CUDA graph.
#include <algorithm>
#include <cstdint>
#include <limits>

#include "tests/bench/cuda_handles.h"
#include "tests/bench/lt_product.h"
#include "tests/bench/measure.h"
#include "tests/bench/operands.h"

namespace remul::bench {
namespace {

void Run(int64_t rows) {
  REMUL_MUST_CUDA(cudaSetDeviceFlags(cudaDeviceScheduleSpin));
  const SmallProduct product;
  const PinnedArray<Bf16> x(rows * kSmall), d(rows * kSmall);
  for (int64_t row = 0; row < rows; ++row)
    std::ranges::copy(product.x(), x.data() + row * kSmall);
  const LtProduct<Bf16> lt({.m = rows, .n = kSmall, .k = kSmall});
  lt.UploadB(product.w());

  const auto seconds_of = [&](const auto& queue) {
    lt.ClearD();
    std::ranges::fill(d.span(), Bf16());
    const double seconds = MedianSeconds(100, rows == 1 ? 1500 : 200, [&] {
      queue();
      lt.Wait();
    });
    for (int64_t row = 0; row < rows; ++row)
      product.Check(d.span().subspan(row * kSmall, kSmall));
    return seconds;
  };
  const auto as_graph = [&](const auto& queue) {
    const Graph graph(lt.stream(), queue);
    return seconds_of([&] { graph.Launch(); });
  };

  double plain = std::numeric_limits<double>::infinity();
  double best = plain;
  for (const cublasLtMatmulAlgo_t& plan : lt.Plans(8)) {
    const auto with_copies = [&] {
      lt.UploadA(x.span());
      lt.Multiply(plan);
      lt.DownloadD(d.span());
    };
    const auto straight_to_host = [&] {
      lt.UploadA(x.span());
      lt.Multiply(plan, d.data());
    };
    plain = std::min(plain, seconds_of(with_copies));
    best = std::min({best, plain, as_graph(with_copies),
                     seconds_of(straight_to_host), as_graph(straight_to_host)});
  }
  PrintFigures({{"seconds", plain}, {"best_seconds", best}});
}

}  // namespace
}  // namespace remul::bench

int main(int argc, char** argv) {
  if (argc != 2) remul::bench::Fail("usage: bench_bare_cuda ROWS");
  remul::bench::Run(remul::bench::ParseCount(argv[1]));
}
