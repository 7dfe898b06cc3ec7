#include "client/blas/rates.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "client/blas/operands.h"
#include "common/status_macros.h"

namespace remul::blas {
namespace {

using Clock = std::chrono::steady_clock;

// Large enough for a BLAS to use its threads, and for a server to time its
// copies apart from its arithmetic.
constexpr int64_t kOwnSize = 512;
constexpr int64_t kServerSize = 1024;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// The operands and the result of a product of n x n matrices.
class Square {
 public:
  static absl::StatusOr<Square> Create(Type type, int64_t n) {
    REMUL_ASSIGN_OR_RETURN(Array all, Array::Create(ToDType(type), {3, n, n}));
    // These bytes make an ordinary number of each type.
    std::memset(all.data(), 0x3f, all.bytes());
    return Square(type, n, std::move(all));
  }

  MutableView matrix(int index) {
    return all_.view().Slice(0, index, index + 1).Reshaped({n_, n_});
  }
  Call call() {
    return {.type = type_,
            .m = n_,
            .n = n_,
            .k = n_,
            .alpha = 1,
            .a = {Op::kNone, matrix(0).data(), n_},
            .b = {Op::kNone, matrix(1).data(), n_},
            .c = matrix(2).data(),
            .ldc = n_};
  }
  int64_t bytes() const { return all_.bytes(); }

 private:
  Square(Type type, int64_t n, Array all)
      : type_(type), n_(n), all_(std::move(all)) {}

  Type type_;
  int64_t n_;
  Array all_;
};

}  // namespace

absl::StatusOr<double> MeasureOwnFlops(const OwnBlas& own, Type type) {
  REMUL_ASSIGN_OR_RETURN(Square square, Square::Create(type, kOwnSize));
  const Clock::time_point start = Clock::now();
  own.Run(square.call());
  return square.call().flops() / SecondsSince(start);
}

absl::StatusOr<ServerRates> MeasureServer(const Client& client, Type type) {
  const Clock::time_point asked = Clock::now();
  REMUL_ASSIGN_OR_RETURN(Square square, Square::Create(type, kServerSize));
  const Clock::time_point start = Clock::now();
  REMUL_ASSIGN_OR_RETURN(
      const MatmulResult result,
      client.Matmul(square.matrix(0), square.matrix(1),
                    {.out = square.matrix(2), .timeout = absl::Seconds(10)}));
  const double total = SecondsSince(start);
  const auto seconds = [](int64_t nanoseconds) {
    return static_cast<double>(std::max<int64_t>(nanoseconds, 1)) / 1e9;
  };
  const double computing = seconds(result.report.compute_ns);
  const double moving =
      std::max(total - computing - seconds(result.report.queue_ns),
               seconds(result.report.copy_ns));
  return ServerRates{.flops = square.call().flops() / computing,
                     .link_bytes = static_cast<double>(square.bytes()) / moving,
                     .seconds = SecondsSince(asked)};
}

}  // namespace remul::blas
