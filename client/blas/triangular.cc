#include "client/blas/triangular.h"

#include <cstddef>
#include <cstdint>

namespace remul::blas {
namespace {

// A range of the triangular matrix's rows or columns.
struct Range {
  int64_t begin;
  int64_t size;
};

// The block of op(T) that begins at `row` and `column`.
Factor BlockOf(const Call& call, int64_t row, int64_t column) {
  const auto& [op, data, ld] = call.on_side();
  const int64_t offset =
      op == Op::kNone ? row * ld + column : column * ld + row;
  return {op, static_cast<const std::byte*>(data) + offset * BytesOf(call.type),
          ld};
}

// The call for one block on the diagonal, and the part of C that it changes.
Call OnDiagonal(const Call& call, Range range) {
  const bool left = call.side == Side::kLeft;
  Call part = call;
  part.k = (left ? part.m : part.n) = range.size;
  part.c = static_cast<std::byte*>(call.c) +
           range.begin * (left ? call.ldc : 1) * BytesOf(call.type);
  (left ? part.b : part.a).data = part.c;
  part.on_side() = BlockOf(call, range.begin, range.begin);
  return part;
}

}  // namespace

Halves Halves::Of(const Call& call) {
  const bool left = call.side == Side::kLeft;
  const bool lower =
      (call.triangle == Triangle::kLower) == (call.on_side().op == Op::kNone);
  const Range head{0, call.k / 2};
  const Range tail{head.size, call.k - head.size};
  // The block off the diagonal adds one half of C into the other.
  const Range from = lower == left ? head : tail;
  const Range to = lower == left ? tail : head;
  const Call source = OnDiagonal(call, from);
  Call target = OnDiagonal(call, to);

  Call gemm = target;
  gemm.routine = Routine::kGemm;
  gemm.k = from.size;
  (left ? gemm.b : gemm.a).data = source.c;
  gemm.on_side() = left ? BlockOf(call, to.begin, from.begin)
                        : BlockOf(call, from.begin, to.begin);
  if (call.routine == Routine::kTrmm) {
    gemm.beta = 1;
    return {target, gemm, source};
  }
  gemm.alpha = -1;
  gemm.beta = call.alpha;
  target.alpha = 1;
  return {source, gemm, target};
}

}  // namespace remul::blas
