#include "client/blas/rank_update.h"

#include <algorithm>
#include <complex>
#include <deque>
#include <future>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "client/blas/precision.h"
#include "common/layout.h"
#include "common/status_macros.h"

namespace remul::blas {
namespace {

// Large enough to hide a round trip and to fill a GPU, and small enough that
// the shared memory for a few is quickly made.
constexpr int64_t kPanelBytes = 64 << 20;
// Each panel rewrites the sums, so it must bring enough arithmetic.
constexpr int64_t kLeastDepth = 1024;
// With two, the copy of one on the host overlaps the other's upload.
constexpr int kPanelsAhead = 2;
constexpr int64_t kStripRows = 1024;
constexpr int64_t kMaxStrips = 8;

// Rows [top, bottom) and columns [left, right) of C.
struct Strip {
  int64_t top;
  int64_t bottom;
  int64_t left;
  int64_t right;
};

// All but the last are a whole number of the GPU's tiles high.
std::vector<Strip> StripsOf(const Call& call) {
  const int64_t n = call.n;
  const int64_t rows = RoundUp(
      CeilDiv(n, std::clamp<int64_t>(n / kStripRows, 1, kMaxStrips)), 128);
  std::vector<Strip> strips;
  for (int64_t top = 0; top < n; top += rows) {
    const int64_t bottom = std::min(top + rows, n);
    strips.push_back(call.triangle == Triangle::kUpper
                         ? Strip{top, bottom, top, n}
                         : Strip{top, bottom, 0, bottom});
  }
  return strips;
}

// The axis of the stored A and B that is summed over.
int DepthAxis(const Call& call) { return call.a.op == Op::kNone ? 1 : 0; }

// A part of A, and of B if that is another matrix.
using Panel = std::vector<RemoteTensor>;

absl::StatusOr<Panel> Upload(const Client& client, const Call& call,
                             int64_t begin, int64_t end,
                             absl::Duration timeout) {
  Panel panel;
  for (int i = 0; i < TermsOf(call.routine); ++i) {
    Factor factor = i == 0 ? call.a : call.b;
    factor.op = call.a.op;
    const View whole = ViewOf(call.type, factor, call.n, call.k);
    REMUL_ASSIGN_OR_RETURN(RemoteTensor part,
                           client.Put(whole.Slice(DepthAxis(call), begin, end),
                                      {.timeout = timeout}));
    panel.push_back(std::move(part));
  }
  return panel;
}

// Adds the ops that give `sum` plus what `panel` adds to `strip`.
ChainValue AddTerms(Chain& chain, const Call& call, const Panel& panel,
                    const Strip& strip, std::optional<Operand> sum, bool keep) {
  const int axis = 1 - DepthAxis(call);
  const auto term = [&](const RemoteTensor& a, const RemoteTensor& b,
                        std::complex<double> alpha, bool last) {
    return chain.Matmul(a.Slice(axis, strip.top, strip.bottom),
                        b.Slice(axis, strip.left, strip.right),
                        {.op_a = ToTranspose(call.type, call.a.op),
                         .op_b = ToTranspose(call.type, call.b.op),
                         .alpha = alpha,
                         .c = sum,
                         .keep = keep && last,
                         .precision = PrecisionOf(call.type)});
  };
  if (panel.size() == 2) {
    sum = term(panel[1], panel[0],
               IsHermitian(call.routine) ? std::conj(call.alpha) : call.alpha,
               /*last=*/false);
  }
  return term(panel.front(), panel.back(), call.alpha, /*last=*/true);
}

// C = sums + beta * C, within the triangle.
template <typename T>
void Store(const Call& call, const Strip& strip, const T* sums) {
  using Real = decltype(std::real(T()));
  const auto real_beta = static_cast<Real>(call.beta.real());
  const int64_t rows = strip.bottom - strip.top;
  const int64_t columns = strip.right - strip.left;
  ForEach(rows, rows * columns * BytesOf(call.type), [&](int64_t row) {
    const int64_t i = strip.top + row;
    const bool upper = call.triangle == Triangle::kUpper;
    const int64_t first = upper ? i : 0;
    const int64_t count = upper ? call.n - i : i + 1;
    const T* const sum = sums + row * columns + (first - strip.left);
    T* const c = static_cast<T*>(call.c) + i * call.ldc + first;
    if (call.beta == 0.0) {
      std::copy_n(sum, count, c);
    } else if (call.beta.imag() == 0) {
      // The parts stay apart, as a Hermitian diagonal's second may be anything.
      for (int64_t j = 0; j < count; ++j) c[j] = sum[j] + real_beta * c[j];
    } else if constexpr (!std::is_floating_point_v<T>) {
      for (int64_t j = 0; j < count; ++j) c[j] = sum[j] + T(call.beta) * c[j];
    }
    if (IsHermitian(call.routine)) c[i - first] = std::real(c[i - first]);
  });
}

}  // namespace

Cost CostOfRankUpdate(const Call& call) {
  double area = 0;
  for (const auto& [top, bottom, left, right] : StripsOf(call))
    area +=
        static_cast<double>(bottom - top) * static_cast<double>(right - left);
  const auto n = static_cast<double>(call.n);
  const double operands =
      TermsOf(call.routine) * n * static_cast<double>(call.k);
  return {call.flops() * 2 * area / (n * n),
          (operands + 2 * area) * static_cast<double>(BytesOf(call.type))};
}

absl::Status SendRankUpdate(const Client& client, const Call& call) {
  const absl::Duration timeout = CostOfRankUpdate(call).timeout();
  const std::vector<Strip> strips = StripsOf(call);
  const int64_t depth =
      RoundUp(std::max<int64_t>(kPanelBytes / (call.n * BytesOf(call.type)), 1),
              kLeastDepth);
  // Each waits for its thread when it is dropped.
  std::deque<std::future<absl::StatusOr<Panel>>> uploads;
  int64_t started = 0;
  const auto start_uploads = [&] {
    for (; started < call.k && uploads.size() < kPanelsAhead;
         started += depth) {
      const internal::SignalsBlocked blocked;
      uploads.push_back(std::async(
          call.k > depth ? std::launch::async : std::launch::deferred, Upload,
          std::cref(client), std::cref(call), started,
          std::min(started + depth, call.k), timeout));
    }
  };

  std::vector<OutputResult> sums(strips.size());
  for (start_uploads(); !uploads.empty();) {
    REMUL_ASSIGN_OR_RETURN(const Panel panel, uploads.front().get());
    uploads.pop_front();
    start_uploads();
    Chain chain;
    std::vector<ChainValue> values;
    values.reserve(strips.size());
    for (size_t i = 0; i < strips.size(); ++i) {
      values.push_back(AddTerms(chain, call, panel, strips[i], sums[i].kept,
                                /*keep=*/!uploads.empty()));
    }
    REMUL_ASSIGN_OR_RETURN(ChainResult result,
                           client.Run(chain, {.timeout = timeout}));
    for (size_t i = 0; i < strips.size(); ++i)
      sums[i] = std::move(result[values[i]]);
  }
  WithElement(call.type, [&]<typename T>(T) {
    for (size_t i = 0; i < strips.size(); ++i)
      Store(call, strips[i], sums[i].array.data<T>());
  });
  return absl::OkStatus();
}

}  // namespace remul::blas
