// Makes small calls on the local lane, one after another. Prints "ready" once
// warm, and gives the slowest call from then until its standard input closes.
#include <algorithm>
#include <atomic>
#include <iostream>
#include <limits>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "remul/client.h"
#include "tests/bench/measure.h"
#include "tests/bench/operands.h"

namespace remul::bench {
namespace {

void Run(const char* address) {
  const SmallProduct product;
  const Client client =
      Must(Client::Connect(address, {.transport = Transport::kLocal}));
  const View x(product.x().data(), DType::kBF16, {1, kSmall});
  const RemoteTensor w = Must(
      client.Put(View(product.w().data(), DType::kBF16, {kSmall, kSmall})));
  const auto timed_call = [&] {
    MatmulResult result;
    const double seconds = Seconds([&] { result = Must(client.Matmul(x, w)); });
    product.Check({result.array.data<Bf16>(), kSmall});
    return seconds;
  };
  for (int i = 0; i < 100; ++i) timed_call();

  std::cout << "ready" << '\n' << std::flush;
  std::atomic<bool> closed = false;
  const std::jthread reader([&] {
    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
    closed = true;
  });
  double worst = 0;
  double calls = 0;
  do {
    worst = std::max(worst, timed_call());
    ++calls;
  } while (!closed);
  PrintFigures({{"seconds", worst}, {"calls", calls}});
}

}  // namespace
}  // namespace remul::bench

int main(int argc, char** argv) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  if (argc != 2) remul::bench::Fail("usage: bench_worst_wait ADDRESS");
  remul::bench::Run(argv[1]);
}
