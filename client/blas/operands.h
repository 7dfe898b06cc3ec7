#ifndef REMUL_CLIENT_BLAS_OPERANDS_H_
#define REMUL_CLIENT_BLAS_OPERANDS_H_

// A Call's matrices in the client's terms, and passes over them on the host.

#include <algorithm>
#include <complex>
#include <cstdint>

#include "client/blas/call.h"
#include "client/cpp/base/threads.h"
#include "common/cores.h"
#include "remul/client.h"

namespace remul::blas {

// What sending a call takes.
struct Cost {
  // Only a server that hangs is this slow.
  absl::Duration timeout() const {
    return absl::Seconds(30 + flops / 1e10 + bytes / 1e7);
  }

  double flops;
  // Over the link both ways, and in further passes on the host.
  double bytes;
};

constexpr DType ToDType(Type type) {
  constexpr DType kTypes[] = {DType::kF32, DType::kF64, DType::kC64,
                              DType::kC128};
  return kTypes[static_cast<int>(type)];
}

constexpr Transpose ToTranspose(Type type, Op op) {
  if (op == Op::kNone) return Transpose::kNone;
  return op == Op::kConjugate && IsComplex(type) ? Transpose::kConjugate
                                                 : Transpose::kTranspose;
}

// The matrix as it is stored. With its op it has `rows` and `columns`.
inline View ViewOf(Type type, const Factor& factor, int64_t rows,
                   int64_t columns) {
  return {factor.data,
          ToDType(type),
          factor.op == Op::kNone ? Dims{rows, columns} : Dims{columns, rows},
          {factor.ld, 1}};
}

// Calls `pass` with a zero of the type.
void WithElement(Type type, const auto& pass) {
  switch (type) {
    case Type::kS:
      return pass(0.0F);
    case Type::kD:
      return pass(0.0);
    case Type::kC:
      return pass(std::complex<float>());
    case Type::kZ:
      return pass(std::complex<double>());
  }
}

// Calls `task(0)` to `task(count - 1)`, which touch `bytes` in all, on as many
// threads as pay. They take turns, which shares out a triangle evenly.
void ForEach(int64_t count, int64_t bytes, const auto& task) {
  constexpr int64_t kBytesPerThread = 2 << 20;
  constexpr int kMaxThreads = 8;  // More find no bandwidth left.
  const auto threads = static_cast<int>(std::clamp<int64_t>(
      bytes / kBytesPerThread, 1, std::min(kMaxThreads, UsableCores())));
  internal::InParallel(threads, [&](int thread) {
    for (int64_t i = thread; i < count; i += threads) task(i);
  });
}

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_OPERANDS_H_
