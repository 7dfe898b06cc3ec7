// Stores a tensor over gRPC and reads it back: first a quarter of it, then all.
// Gives the times for all, and how far each size raised the client's memory.
#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "remul/client.h"
#include "tests/bench/measure.h"
#include "tests/bench/operands.h"

namespace remul::bench {
namespace {

constexpr int64_t kColumns = 4096;

double PeakResidentBytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kib = 0; word == "VmHWM:" && status >> kib) return kib * 1024;
  }
  Fail("/proc/self/status gives no VmHWM");
}

void Run(const char* address, int64_t bytes) {
  const int64_t rows = bytes / 4 / kColumns;
  const std::vector<float> source = RandomValues<float>(rows * kColumns, 1);
  std::vector<float> target(source.size());
  const ConnectOptions options{.transport = Transport::kGrpc};
  const Client client = Must(Client::Connect(address, options));

  std::vector<double> up, down;
  const auto there_and_back = [&](const Dims& shape) {
    absl::StatusOr<RemoteTensor> stored;
    up.push_back(
        Seconds([&] { stored = client.Put(View(source.data(), shape)); }));
    Must(stored.status());
    down.push_back(Seconds(
        [&] { Must(stored->ReadInto(MutableView(target.data(), shape))); }));
    Must(stored->Delete());
  };

  // Nothing large has been freed yet, so the peak is also the present size.
  const double before = PeakResidentBytes();
  for (int i = 0; i < 2; ++i) there_and_back({rows / 4, kColumns});
  const double after_quarter = PeakResidentBytes();
  up.clear();
  down.clear();
  // A short transfer is the first to use some connections, so it runs often.
  const int64_t runs = std::clamp<int64_t>((64 << 20) / bytes, 3, 15);
  for (int i = 0; i < runs; ++i) there_and_back({rows, kColumns});
  if (target != source) Fail("wrong result: the tensor changed on its way");
  PrintFigures({{"up_seconds", Median(up)},
                {"down_seconds", Median(down)},
                {"quarter_extra_bytes", after_quarter - before},
                {"extra_bytes", PeakResidentBytes() - before}});
}

}  // namespace
}  // namespace remul::bench

int main(int argc, char** argv) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  if (argc != 3) remul::bench::Fail("usage: bench_stream ADDRESS BYTES");
  remul::bench::Run(argv[1], remul::bench::ParseCount(argv[2]));
}
