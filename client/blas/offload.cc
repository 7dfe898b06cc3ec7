// The client part of libremul_blas.so.

#include <atomic>
#include <cfenv>
#include <chrono>
#include <complex>
#include <cstdio>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/strings/escaping.h"
#include "client/blas/gemm.h"
#include "client/blas/rates.h"
#include "client/cpp/base/process.h"
#include "common/status_macros.h"
#include "remul/client.h"

namespace remul::blas {
namespace {

using Clock = std::chrono::steady_clock;

// How long the server is left alone after it has failed.
constexpr std::chrono::seconds kPause{5};
// How long measured speeds are believed.
constexpr std::chrono::minutes kRatesLast{5};

std::complex<double> ScalarAt(Type type, const void* value) {
  switch (type) {
    case Type::kS:
      return *static_cast<const float*>(value);
    case Type::kD:
      return *static_cast<const double*>(value);
    case Type::kC:
      return *static_cast<const std::complex<float>*>(value);
    default:
      return *static_cast<const std::complex<double>*>(value);
  }
}

// What crosses the link, both ways.
double BytesOf(const Gemm& gemm) {
  const auto m = static_cast<double>(gemm.m);
  const auto n = static_cast<double>(gemm.n);
  const auto k = static_cast<double>(gemm.k);
  const int trips_of_c = ScalarAt(gemm.type, gemm.beta) == 0.0 ? 1 : 2;
  return (m * k + k * n + trips_of_c * m * n) *
         static_cast<double>(SizeOf(ToDType(gemm.type)));
}

// After a failure C is as it was, if beta makes it an input: the client leaves
// no input half written.
absl::Status Send(const Client& client, const Gemm& gemm) {
  const DType dtype = ToDType(gemm.type);
  const auto view = [&](const Factor& factor, int64_t rows, int64_t columns) {
    return View(
        factor.data, dtype,
        factor.op == Op::kNone ? Dims{rows, columns} : Dims{columns, rows},
        {factor.ld, 1});
  };
  const auto op = [&](const Factor& factor) {
    if (factor.op == Op::kNone) return Transpose::kNone;
    return factor.op == Op::kConjugate && IsComplex(gemm.type)
               ? Transpose::kConjugate
               : Transpose::kTranspose;
  };
  const MutableView c(gemm.c, dtype, {gemm.m, gemm.n}, {gemm.ldc, 1});
  MatmulOptions options{
      .op_a = op(gemm.a),
      .op_b = op(gemm.b),
      .alpha = ScalarAt(gemm.type, gemm.alpha),
      .out = c,
      // Only a server that hangs is this slow.
      .timeout = absl::Seconds(30 + gemm.flops() / 1e10 + BytesOf(gemm) / 1e7)};
  if (const auto beta = ScalarAt(gemm.type, gemm.beta); beta != 0.0) {
    options.beta = beta;
    options.c = c;
  }
  return client
      .Matmul(view(gemm.a, gemm.m, gemm.k), view(gemm.b, gemm.k, gemm.n),
              options)
      .status();
}

// One process's connection. It is never destroyed, since any thread may
// multiply until the process ends. Thread-safe.
class Offloader {
 public:
  // A forked child gets a new one, and never touches its parent's.
  static Offloader& OfThisProcess() {
    static constinit std::atomic<Offloader*> current = nullptr;
    Offloader* known = current;
    while (known == nullptr || known->process_.forked()) {
      std::unique_ptr<Offloader> made(new Offloader(known));
      if (current.compare_exchange_strong(known, made.get()))
        return *made.release();
    }
    return *known;
  }

  // See RemulBlasOffload.
  bool Run(const Gemm& gemm, const OwnGemm* own) {
    if (Clock::now() < resume_.load()) return false;
    const absl::StatusOr<bool> sent = Try(gemm, own);
    if (sent.ok()) return *sent;
    // A limit may concern only this product.
    if (!absl::IsResourceExhausted(sent.status()))
      resume_ = Clock::now() + kPause;
    if (!warned_.exchange(true)) {
      std::fprintf(stderr, "remul: using the program's own BLAS: %s\n",
                   absl::Utf8SafeCEscape(sent.status().message()).c_str());
    }
    return false;
  }

 private:
  struct Measured {
    Rates rates{};
    Clock::time_point expiry;
  };

  explicit Offloader(const Offloader* parent)
      : warned_(parent != nullptr && parent->warned_) {}

  absl::StatusOr<bool> Try(const Gemm& gemm, const OwnGemm* own) {
    const Client* client = nullptr;
    {
      const std::lock_guard lock(mutex_);
      // The thread before this one may just have failed.
      if (Clock::now() < resume_.load()) return false;
      if (!client_) {
        REMUL_ASSIGN_OR_RETURN(client_,
                               Client::Connect("", {.timeout = absl::Seconds(3),
                                                    .retry = own == nullptr}));
      }
      client = &*client_;
      if (own != nullptr) {
        auto& [rates, expiry] = measured_[static_cast<int>(gemm.type)];
        if (Clock::now() >= expiry) {
          REMUL_ASSIGN_OR_RETURN(rates,
                                 Rates::Measure(*client, gemm.type, *own));
          expiry = Clock::now() + kRatesLast;
        }
        if (!rates.Pays(gemm.flops(), BytesOf(gemm))) return false;
      }
    }
    REMUL_RETURN_IF_ERROR(Send(*client, gemm));
    return true;
  }

  const internal::Process process_;
  std::atomic<bool> warned_;
  std::atomic<Clock::time_point> resume_;

  // Guards the rest. `client_` is set once.
  std::mutex mutex_;
  std::optional<Client> client_;
  Measured measured_[4];
};

}  // namespace

extern "C" bool RemulBlasOffload(const Gemm* gemm, const OwnGemm* own) {
  // Programs look at the floating-point flags after a product, or trap on them.
  std::fenv_t environment;
  std::feholdexcept(&environment);
  bool done = false;
  try {
    done = Offloader::OfThisProcess().Run(*gemm, own);
  } catch (const std::exception& error) {
    // Memory or a thread was lacking, and C may be partly written.
    std::fprintf(stderr, "remul: %s\n", error.what());
    if (ScalarAt(gemm->type, gemm->beta) != 0.0) throw;
  }
  std::fesetenv(&environment);
  return done;
}

}  // namespace remul::blas
