// A square product by OpenBLAS called directly, and by a daemon on the CPU from
// shared arrays. The two take turns, so that noise meets both alike.
#include <cblas.h>

#include <span>
#include <string_view>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "remul/client.h"
#include "server/backend/cpu/blas_kernels.h"
#include "tests/bench/measure.h"
#include "tests/bench/operands.h"

namespace remul::bench {
namespace {

constexpr int kTurns = 7;

template <typename T, auto Gemm>
void Run(const char* address, DType dtype, int n) {
  const Client client = Must(Client::Connect(address));
  Array a = Must(client.Empty(dtype, {n, n}));
  Array b = Must(client.Empty(dtype, {n, n}));
  Array d = Must(client.Empty(dtype, {n, n}));
  const auto values = [](Array& array) {
    return std::span<T>(array.data<T>(), array.elements());
  };
  FillRandom(values(a), /*seed=*/1);
  FillRandom(values(b), /*seed=*/2);
  const Projection<T> projection(values(a), values(b), {n, n, n});

  // The direct call has ordinary memory, as a program of its own would.
  const std::vector<T> own_a = RandomValues<T>(a.elements(), /*seed=*/1);
  const std::vector<T> own_b = RandomValues<T>(b.elements(), /*seed=*/2);
  std::vector<T> own_d(d.elements());

  std::vector<double> direct, served;
  for (int turn = 0; turn < kTurns; ++turn) {
    // The warm-up also outlasts the spinning of the other side's idle threads.
    direct.push_back(MedianSeconds(1, 3, [&] {
      Gemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, n, n, n, 1, own_a.data(),
           n, own_b.data(), n, 0, own_d.data(), n);
    }));
    served.push_back(MedianSeconds(
        1, 3, [&] { Must(client.Matmul(a, b, {.out = d.view()})); }));
  }
  projection.Check(own_d);
  projection.Check(values(d));
  PrintFigures({{"direct_seconds", Median(direct)},
                {"seconds", Median(served)},
                {"threads", openblas_get_num_threads()}});
}

}  // namespace
}  // namespace remul::bench

int main(int argc, char** argv) {
  namespace bench = remul::bench;
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  remul::server::ChooseBlasKernels();
  const std::string_view type = argc == 4 ? argv[2] : "";
  if (type != "f32" && type != "f64") {
    bench::Fail("usage: bench_openblas ADDRESS f32|f64 N");
  }
  const auto n = static_cast<int>(bench::ParseCount(argv[3]));
  if (type == "f32") {
    bench::Run<float, cblas_sgemm>(argv[1], remul::DType::kF32, n);
  } else {
    bench::Run<double, cblas_dgemm>(argv[1], remul::DType::kF64, n);
  }
}
