// A product of plain arrays over gRPC, into a reused result.
#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "remul/client.h"
#include "tests/bench/measure.h"
#include "tests/bench/operands.h"

namespace remul::bench {
namespace {

template <typename T>
void Run(const char* address, DType dtype, int64_t n) {
  const ConnectOptions options{.transport = Transport::kGrpc};
  const Client client = Must(Client::Connect(address, options));
  Array a = Must(Array::Create(dtype, {n, n}));
  Array b = Must(Array::Create(dtype, {n, n}));
  Array d = Must(Array::Create(dtype, {n, n}));
  const auto values = [](Array& array) {
    return std::span(reinterpret_cast<T*>(array.data()), array.elements());
  };
  FillRandom(values(a), /*seed=*/1);
  FillRandom(values(b), /*seed=*/2);
  const auto multiply = [&] { Must(client.Matmul(a, b, {.out = d.view()})); };
  const double once = MedianSeconds(1, 1, multiply);
  const double seconds = MedianSeconds(
      1, static_cast<int>(std::clamp(0.3 / once, 3.0, 200.0)), multiply);
  Projection<T>(values(a), values(b), {n, n, n}).Check(values(d));
  PrintFigures({{"seconds", seconds}});
}

}  // namespace
}  // namespace remul::bench

int main(int argc, char** argv) {
  namespace bench = remul::bench;
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const std::string_view type = argc == 4 ? argv[2] : "";
  if (type != "f32" && type != "bf16")
    bench::Fail("usage: bench_remote ADDRESS f32|bf16 N");
  const int64_t n = bench::ParseCount(argv[3]);
  if (type == "f32") {
    bench::Run<float>(argv[1], remul::DType::kF32, n);
  } else {
    bench::Run<bench::Bf16>(argv[1], remul::DType::kBF16, n);
  }
}
