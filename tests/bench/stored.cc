// A product whose operands and result stay on the server, once its shape is
// tuned. It is timed in short turns with a baseline, so that both meet the same
// clocks when the GPU is held back by its power limit.
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "remul/client.h"
#include "tests/bench/cuda_handles.h"
#include "tests/bench/lt_product.h"
#include "tests/bench/measure.h"
#include "tests/bench/operands.h"

namespace remul::bench {
namespace {

constexpr int kHotCalls = 32;
constexpr int kWarmUpRounds = 10;
constexpr int kRounds = 35;
constexpr double kTurnSeconds = 0.012;

// Makes one call, and gives the seconds that it took.
using TimedCall = std::function<double()>;

// The median time of each side.
std::vector<double> InTurns(const std::vector<TimedCall>& sides) {
  std::vector<std::vector<double>> times(sides.size());
  for (int round = -kWarmUpRounds; round < kRounds; ++round) {
    for (size_t side = 0; side < sides.size(); ++side) {
      // This call wakes threads, and brings the GPU over from another process.
      sides[side]();
      for (double spent = 0; spent < kTurnSeconds;) {
        const double seconds = sides[side]();
        spent += seconds;
        if (round >= 0) times[side].push_back(seconds);
      }
    }
  }
  std::vector<double> medians;
  medians.reserve(times.size());
  for (const std::vector<double>& side : times) medians.push_back(Median(side));
  return medians;
}

// Calls of one product with one set of options, and the last one's result.
class Caller {
 public:
  Caller(const Client& client, Product product)
      : client_(client), product_(std::move(product)) {}

  double Time() {
    last_.kept.reset();  // Waits until the server has dropped it.
    const double seconds = Seconds([&] {
      last_ = Must(client_.Matmul(product_.a, product_.b, product_.options));
    });
    run_seconds_.push_back(static_cast<double>(last_.report.run_ns) / 1e9);
    return seconds;
  }

  const MatmulResult& last() const { return last_; }
  // How long each call ran on the server.
  const std::vector<double>& run_seconds() const { return run_seconds_; }

 private:
  const Client& client_;
  Product product_;
  MatmulResult last_;
  std::vector<double> run_seconds_;
};

// Makes the caller's shape hot, and waits until the server has tuned it.
void Tune(const Client& client, Caller caller) {
  for (int i = 0; i < kHotCalls; ++i) caller.Time();
  for (int polls = 0; polls < 300; ++polls) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (Must(client.Info()).devices.at(0).plans_waiting == 0) return;
  }
  Fail("the daemon's tuning did not end");
}

struct Task {
  const char* address;
  std::string_view baseline;
  Shape shape;
};

template <typename T, typename D>
void Run(const Task& task, DType dtype, DType out_dtype) {
  const auto [m, n, k, b_transposed] = task.shape;
  const std::vector<T> a = RandomValues<T>(m * k, /*seed=*/1);
  const std::vector<T> b = RandomValues<T>(k * n, /*seed=*/2);
  const Projection<T, D> projection(a, b, task.shape);
  const auto check = [&](const Caller& caller) {
    const Array result = Must(caller.last().kept->Read());
    projection.Check(
        {result.data<D>(), static_cast<size_t>(result.elements())});
  };

  const Client client =
      Must(Client::Connect(task.address, {.transport = Transport::kLocal}));
  const RemoteTensor stored_a = Must(client.Put(View(a.data(), dtype, {m, k})));
  const RemoteTensor stored_b = Must(client.Put(
      View(b.data(), dtype, b_transposed ? Dims{n, k} : Dims{k, n})));
  const Product product{stored_a,
                        b_transposed ? stored_b.Transposed() : stored_b,
                        {.out_dtype = out_dtype, .keep = true}};
  Tune(client, {client, product});

  Caller ours(client, product);
  const TimedCall time_ours = [&] { return ours.Time(); };
  std::vector<double> seconds;
  if (task.baseline == "cublaslt") {
    REMUL_MUST_CUDA(cudaSetDeviceFlags(cudaDeviceScheduleSpin));
    const LtProduct<T, D> lt(task.shape);
    const cublasLtMatmulAlgo_t plan = lt.Plans(1).front();
    lt.UploadA(a);
    lt.UploadB(b);
    const auto multiply = [&] {
      lt.Multiply(plan);
      lt.Wait();
    };
    seconds = InTurns({time_ours, [&] { return Seconds(multiply); }});
    std::vector<D> d(m * n);
    lt.DownloadD(d);
    lt.Wait();
    projection.Check(d);
  } else {
    seconds = InTurns({time_ours});
  }
  check(ours);

  std::map<std::string, double> figures = {
      {"seconds", seconds[0]}, {"run_seconds", Median(ours.run_seconds())}};
  if (seconds.size() > 1) figures["baseline_seconds"] = seconds[1];
  PrintFigures(figures);
}

}  // namespace
}  // namespace remul::bench

int main(int argc, char** argv) {
  namespace bench = remul::bench;
  using remul::DType;
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  constexpr std::string_view kUsage =
      "usage: bench_stored ADDRESS cublaslt|none bf16|int8|fp8 M N K";
  const std::string_view baseline = argc == 7 ? argv[2] : "";
  if (baseline != "cublaslt" && baseline != "none") {
    bench::Fail(kUsage);
  }
  const std::string_view type = argv[3];
  // cuBLASLt wants the 8-bit types' B transposed.
  const bench::Task task{
      argv[1],
      baseline,
      {bench::ParseCount(argv[4]), bench::ParseCount(argv[5]),
       bench::ParseCount(argv[6]), /*b_transposed=*/type != "bf16"}};
  if (type == "bf16") {
    bench::Run<bench::Bf16, bench::Bf16>(task, DType::kBF16, DType::kBF16);
  } else if (type == "int8") {
    bench::Run<int8_t, int32_t>(task, DType::kI8, DType::kI32);
  } else if (type == "fp8") {
    bench::Run<bench::E4m3, bench::Bf16>(task, DType::kF8E4M3, DType::kBF16);
  } else {
    bench::Fail(kUsage);
  }
}
