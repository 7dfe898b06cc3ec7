// The client part of libremul_blas.so.

#include <atomic>
#include <cfenv>
#include <chrono>
#include <cstdio>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/blas/call.h"
#include "client/blas/estimator.h"
#include "client/blas/product.h"
#include "client/blas/rank_update.h"
#include "client/blas/rates.h"
#include "client/blas/triangular.h"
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
// Each halving of a trmm or trsm sends C again, for half as much work as the
// one before. This many leave the host a sixteenth.
constexpr int kMaxHalvings = 4;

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

  // Each of these gives the reason if the call is left to the program's BLAS.
  // Neither takes a trmm or a trsm.

  absl::Status Admit(const Call& call, const OwnBlas& own, bool weigh) {
    const std::lock_guard lock(mutex_);
    if (Clock::now() < resume_.load())
      return absl::UnavailableError("the server has just failed");
    if (!client_) {
      auto client =
          Client::Connect("", {.timeout = absl::Seconds(3), .retry = !weigh});
      if (!client.ok()) return Failed(client.status());
      client_ = *std::move(client);
    }
    if (!weigh) return absl::OkStatus();
    const absl::StatusOr<Estimate> estimate = Weigh(*client_, call, own);
    if (!estimate.ok()) return Failed(estimate.status());
    if (estimate->sends()) return absl::OkStatus();
    return absl::AbortedError(absl::StrFormat(
        "it would take about %.1f ms on the server, and %.1f ms here",
        estimate->there * 1e3, estimate->here * 1e3));
  }

  // `call` has been admitted.
  absl::Status Send(const Call& call) {
    if (Clock::now() < resume_.load())
      return absl::UnavailableError("the server has just failed");
    const absl::Status status = IsRankUpdate(call.routine)
                                    ? SendRankUpdate(*client_, call)
                                    : SendProduct(*client_, call);
    return status.ok() ? status : Failed(status);
  }

 private:
  struct Measured {
    std::optional<Estimator> estimator;
    Clock::time_point expiry;
  };

  explicit Offloader(const Offloader* parent)
      : warned_(parent != nullptr && parent->warned_) {}

  // The caller holds `mutex_`.
  absl::StatusOr<Estimate> Weigh(const Client& client, const Call& call,
                                 const OwnBlas& own) {
    const auto probe = [&] { return MeasureServer(client, call.type); };
    const auto own_flops = [&] { return MeasureOwnFlops(own, call.type); };
    Measured& measured = measured_[static_cast<int>(call.type)];
    if (!measured.estimator || Clock::now() >= measured.expiry) {
      REMUL_ASSIGN_OR_RETURN(const Estimator fresh,
                             Estimator::Create(probe, own_flops));
      measured = {fresh, Clock::now() + kRatesLast};
    }
    const Cost cost = IsRankUpdate(call.routine) ? CostOfRankUpdate(call)
                                                 : CostOfProduct(call);
    return measured.estimator->Weigh(call.flops(), cost, probe);
  }

  absl::Status Failed(const absl::Status& status) {
    // A limit may concern only this call.
    if (!absl::IsResourceExhausted(status)) resume_ = Clock::now() + kPause;
    if (!warned_.exchange(true)) {
      std::fprintf(stderr, "remul: using the program's own BLAS: %s\n",
                   absl::Utf8SafeCEscape(status.message()).c_str());
    }
    return status;
  }

  const internal::Process process_;
  std::atomic<bool> warned_;
  std::atomic<Clock::time_point> resume_;

  // Guards the rest. `client_` is set once.
  std::mutex mutex_;
  std::optional<Client> client_;
  Measured measured_[4];
};

// Runs a trmm or a trsm by halves, for as long as the server takes the gemm
// between them. The program's BLAS does the rest, and any gemm that fails: that
// has changed nothing, so the call can always go on.
class TriangularRun {
 public:
  TriangularRun(const OwnBlas& own, const Policy& policy)
      : own_(own), policy_(policy) {}

  // On an error, nothing has been done.
  absl::Status Run(const Call& call, int halvings = kMaxHalvings) {
    if (call.k < 2) return absl::AbortedError("its triangle is one number");
    const Halves halves = Halves::Of(call);
    REMUL_RETURN_IF_ERROR(offloader_.Admit(halves.gemm, own_, policy_.weigh));
    RunHalf(halves.first, halvings - 1);
    if (const absl::Status status = offloader_.Send(halves.gemm); status.ok()) {
      sent_flops_ += halves.gemm.flops();
    } else {
      failure_.Update(status);
      own_.Run(halves.gemm);
    }
    RunHalf(halves.second, halvings - 1);
    return absl::OkStatus();
  }

  double sent_flops() const { return sent_flops_; }
  const absl::Status& failure() const { return failure_; }

 private:
  void RunHalf(const Call& half, int halvings) {
    if (halvings == 0 || half.flops() < policy_.least_flops ||
        !Run(half, halvings).ok())
      own_.Run(half);
  }

  Offloader& offloader_ = Offloader::OfThisProcess();
  const OwnBlas& own_;
  const Policy& policy_;
  double sent_flops_ = 0;
  absl::Status failure_;
};

// Returns the log's words for a call that is done, or else why it is not.
absl::StatusOr<std::string> Offload(const Call& call, const OwnBlas& own,
                                    const Policy& policy) {
  if (!IsTriangular(call.routine)) {
    Offloader& offloader = Offloader::OfThisProcess();
    REMUL_RETURN_IF_ERROR(offloader.Admit(call, own, policy.weigh));
    REMUL_RETURN_IF_ERROR(offloader.Send(call));
    return "sent";
  }
  TriangularRun run(own, policy);
  REMUL_RETURN_IF_ERROR(run.Run(call));
  std::string text = absl::StrFormat("sent %.0f%% of its work",
                                     100 * run.sent_flops() / call.flops());
  if (!run.failure().ok())
    absl::StrAppend(&text, ": ", run.failure().message());
  return text;
}

}  // namespace

extern "C" void RemulBlasOffload(const Call* call, const OwnBlas* own,
                                 const Policy* policy, Outcome* outcome) {
  // Programs look at the floating-point flags after a product, or trap on them.
  std::fenv_t environment;
  std::feholdexcept(&environment);
  try {
    const absl::StatusOr<std::string> text = Offload(*call, *own, *policy);
    outcome->done = text.ok();
    absl::SNPrintF(
        outcome->text, sizeof(outcome->text), "%s%s",
        text.ok() ? "" : "stayed: ",
        absl::Utf8SafeCEscape(text.ok() ? *text : text.status().message()));
  } catch (const std::exception& error) {
    // Memory or a thread was lacking, and C may be partly written.
    std::fprintf(stderr, "remul: %s\n", error.what());
    if (call->reads_c()) throw;
    std::snprintf(outcome->text, sizeof(outcome->text), "stayed: %s",
                  error.what());
  }
  std::fesetenv(&environment);
}

}  // namespace remul::blas
