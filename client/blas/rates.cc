#include "client/blas/rates.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "client/blas/operands.h"
#include "common/status_macros.h"

namespace remul::blas {
namespace {

using Clock = std::chrono::steady_clock;

// Large enough for a BLAS to use its threads, and for a server to time its
// copies apart from its arithmetic.
constexpr int64_t kOwnSize = 512;
constexpr int64_t kServerSize = 1024;
// The first run pays for setting up. The best one counts.
constexpr int kRuns = 3;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

absl::StatusOr<Rates> Rates::Measure(const Client& client, Type type,
                                     const OwnBlas& own) {
  REMUL_ASSIGN_OR_RETURN(
      Array all, Array::Create(ToDType(type), {3, kServerSize, kServerSize}));
  // These bytes make an ordinary number of each type.
  std::memset(all.data(), 0x3f, all.bytes());
  const auto matrix = [&](int index) {
    return all.view()
        .Slice(0, index, index + 1)
        .Reshaped({kServerSize, kServerSize});
  };
  const auto square = [&](int64_t n) {
    return Call{.type = type,
                .m = n,
                .n = n,
                .k = n,
                .alpha = 1,
                .a = {Op::kNone, matrix(0).data(), n},
                .b = {Op::kNone, matrix(1).data(), n},
                .c = matrix(2).data(),
                .ldc = n};
  };
  Rates rates{};
  for (int run = 0; run < kRuns; ++run) {
    const Clock::time_point start = Clock::now();
    own.Run(square(kOwnSize));
    rates.own_flops = std::max(rates.own_flops,
                               square(kOwnSize).flops() / SecondsSince(start));
  }
  for (int run = 0; run < kRuns; ++run) {
    const Clock::time_point start = Clock::now();
    REMUL_ASSIGN_OR_RETURN(
        const MatmulResult result,
        client.Matmul(matrix(0), matrix(1),
                      {.out = matrix(2), .timeout = absl::Seconds(10)}));
    const double total = SecondsSince(start);
    const auto seconds = [](int64_t nanoseconds) {
      return static_cast<double>(std::max<int64_t>(nanoseconds, 1)) / 1e9;
    };
    const double computing = seconds(result.report.compute_ns);
    const double moving =
        std::max(total - computing - seconds(result.report.queue_ns),
                 seconds(result.report.copy_ns));
    rates.server_flops =
        std::max(rates.server_flops, square(kServerSize).flops() / computing);
    rates.link_bytes =
        std::max(rates.link_bytes, static_cast<double>(all.bytes()) / moving);
  }
  return rates;
}

}  // namespace remul::blas
