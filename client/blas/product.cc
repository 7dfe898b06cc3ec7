#include "client/blas/product.h"

#include <algorithm>
#include <complex>
#include <type_traits>

#include "client/blas/precision.h"
#include "common/layout.h"
#include "common/status_macros.h"

namespace remul::blas {
namespace {

// As in X' @ X, for which PyTorch calls gemm.
bool HasOneMatrix(const Call& call) {
  const bool same_way = (call.a.op == Op::kNone) == (call.b.op == Op::kNone);
  return call.routine == Routine::kGemm && call.a.data == call.b.data &&
         call.a.ld == call.b.ld && call.m == call.n &&
         (!same_way || call.m == call.k);
}

// Fills the packed matrix `whole` from the triangle that symm or hemm may read.
template <typename T>
void Mirror(const Call& call, T* whole) {
  // Squares of this side stay in the cache while they are transposed.
  constexpr int64_t kSide = 32;
  const auto* const half = static_cast<const T*>(call.on_side().data);
  const int64_t ld = call.on_side().ld;
  const int64_t k = call.k;
  const bool upper = call.triangle == Triangle::kUpper;
  const auto at = [&](int64_t i, int64_t j) {
    const bool stored = upper ? i <= j : i >= j;
    const T value = stored ? half[i * ld + j] : half[j * ld + i];
    if constexpr (!std::is_floating_point_v<T>) {
      if (IsHermitian(call.routine) && i == j) return T(value.real());
      if (IsHermitian(call.routine) && !stored) return std::conj(value);
    }
    return value;
  };
  ForEach(CeilDiv(k, kSide), k * k * BytesOf(call.type), [&](int64_t strip) {
    const int64_t top = strip * kSide;
    for (int64_t left = 0; left < k; left += kSide) {
      for (int64_t i = top; i < std::min(top + kSide, k); ++i) {
        for (int64_t j = left; j < std::min(left + kSide, k); ++j)
          whole[i * k + j] = at(i, j);
      }
    }
  });
}

absl::Status SendGemm(const Client& client, const Call& call) {
  const View a = ViewOf(call.type, call.a, call.m, call.k);
  const MutableView c(call.c, a.dtype(), {call.m, call.n}, {call.ldc, 1});
  const absl::Duration timeout = CostOfProduct(call).timeout();
  MatmulOptions options{.op_a = ToTranspose(call.type, call.a.op),
                        .op_b = ToTranspose(call.type, call.b.op),
                        .alpha = call.alpha,
                        .out = c,
                        .precision = PrecisionOf(call.type)};
  if (call.reads_c()) {
    options.beta = call.beta;
    options.c = c;
  }
  if (HasOneMatrix(call)) {
    Chain chain;
    const ChainValue copy = chain.Copy(a);
    chain.Matmul(copy, copy, options);
    absl::Status status = client.Run(chain, {.timeout = timeout}).status();
    // The copy must fit the device whole, which plain operands need not.
    if (!absl::IsResourceExhausted(status)) return status;
  }
  options.timeout = timeout;
  return client.Matmul(a, ViewOf(call.type, call.b, call.k, call.n), options)
      .status();
}

}  // namespace

Cost CostOfProduct(const Call& call) {
  const auto m = static_cast<double>(call.m);
  const auto n = static_cast<double>(call.n);
  const auto k = static_cast<double>(call.k);
  double elements = m * k + (call.reads_c() ? 2 : 1) * m * n;
  if (!HasOneMatrix(call)) elements += k * n;
  if (call.routine != Routine::kGemm) elements += k * k;
  return {call.flops(), elements * static_cast<double>(BytesOf(call.type))};
}

absl::Status SendProduct(const Client& client, const Call& call) {
  if (call.routine == Routine::kGemm) return SendGemm(client, call);
  REMUL_ASSIGN_OR_RETURN(Array whole,
                         Array::Create(ToDType(call.type), {call.k, call.k}));
  WithElement(call.type, [&]<typename T>(T) { Mirror(call, whole.data<T>()); });
  Call gemm = call;
  gemm.routine = Routine::kGemm;
  gemm.on_side() = {Op::kNone, whole.data(), call.k};
  return SendGemm(client, gemm);
}

}  // namespace remul::blas
