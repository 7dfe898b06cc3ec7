#ifndef REMUL_CLIENT_BLAS_INTERFACES_H_
#define REMUL_CLIENT_BLAS_INTERFACES_H_

// How Fortran and CBLAS pass arguments, and how those make a Call.

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "client/blas/call.h"

namespace remul::blas {

template <Type kType>
using Real =
    std::conditional_t<kType == Type::kS || kType == Type::kC, float, double>;
template <Type kType>
using Element = std::conditional_t<IsComplex(kType), std::complex<Real<kType>>,
                                   Real<kType>>;

// `Int` is the width of sizes that the routine's name implies.
template <Type kElement, typename Int>
struct Fortran {
  static constexpr Type kType = kElement;
  // How many arguments come before those that both interfaces have.
  static constexpr int kLeading = 0;
  using Flag = const char*;
  using Size = const Int*;
  using Scalar = const Element<kType>*;
  using RealScalar = const Real<kType>*;

  // Fortran adds the length of each string, of which there are up to four.
  template <Routine kRoutine, typename... Arguments>
  static void Invoke(void* routine, Arguments... arguments) {
    const auto call = [&](auto... lengths) {
      reinterpret_cast<void (*)(Arguments..., decltype(lengths)...)>(routine)(
          arguments..., lengths...);
    };
    constexpr size_t kOne = 1;
    IsTriangular(kRoutine) ? call(kOne, kOne, kOne, kOne) : call(kOne, kOne);
  }

  template <typename Reader, typename... Arguments>
  static Call Read(Arguments... arguments) {
    return Reader::Read(arguments...).Transposed();
  }
  template <typename Enum>
  static Enum ToEnum(Flag flag) {
    int index = 0;
    for (const char letter : Letters(Enum())) {
      if (letter == (*flag & ~' ')) break;
      ++index;
    }
    return static_cast<Enum>(index);
  }
  static int64_t ToSize(Size size) { return *size; }
  static std::complex<double> ToScalar(auto scalar) { return *scalar; }

  // For OwnBlas::run. A 64-bit size is also its own 32-bit one in memory.
  static void Run(void* routine, const Call& row_major) {
    const Call call = row_major.Transposed();
    const Element<kType> alpha = Narrow(call.alpha);
    const Element<kType> beta = Narrow(call.beta);
    if (call.routine == Routine::kGemm) {
      return Invoke<Routine::kGemm>(
          routine, ToFlag(call.a.op), ToFlag(call.b.op), &call.m, &call.n,
          &call.k, &alpha, call.a.data, &call.a.ld, call.b.data, &call.b.ld,
          &beta, call.c, &call.ldc);
    }
    const Factor& a = call.on_side();
    Invoke<Routine::kTrsm>(routine, ToFlag(call.side), ToFlag(call.triangle),
                           ToFlag(a.op), ToFlag(call.diagonal), &call.m,
                           &call.n, &alpha, a.data, &a.ld, call.c, &call.ldc);
  }

  static Element<kType> Narrow(std::complex<double> value) {
    if constexpr (IsComplex(kType)) {
      return Element<kType>(value);
    } else {
      return static_cast<Real<kType>>(value.real());
    }
  }

 private:
  static constexpr std::string_view Letters(Op) { return "NTC"; }
  static constexpr std::string_view Letters(Triangle) { return "UL"; }
  static constexpr std::string_view Letters(Diagonal) { return "NU"; }
  static constexpr std::string_view Letters(Side) { return "LR"; }

  static Flag ToFlag(auto value) {
    return Letters(value).data() + static_cast<int>(value);
  }
};

// Sizes are taken and passed on as whole registers, since some libraries have
// 64-bit sizes under the plain names.
template <Type kElement, typename Int>
struct Cblas {
  static constexpr Type kType = kElement;
  static constexpr int kLeading = 1;
  using Flag = int;
  using Size = int64_t;
  using Scalar =
      std::conditional_t<IsComplex(kType), const Element<kType>*, Real<kType>>;
  using RealScalar = Real<kType>;

  template <Routine, typename... Arguments>
  static void Invoke(void* routine, Arguments... arguments) {
    reinterpret_cast<void (*)(Arguments...)>(routine)(arguments...);
  }

  template <typename Reader, typename... Arguments>
  static Call Read(int order, Arguments... arguments) {
    Call call = Reader::Read(arguments...);
    if (order == kColumnMajor) return call.Transposed();
    if (order != kRowMajor) call.a.op = Op::kUnknown;
    return call;
  }
  template <typename Enum>
  static Enum ToEnum(Flag flag) {
    return flag >= First(Enum()) && flag < ToFlag(Enum::kUnknown)
               ? static_cast<Enum>(flag - First(Enum()))
               : Enum::kUnknown;
  }
  static int64_t ToSize(Size size) { return static_cast<Int>(size); }
  static std::complex<double> ToScalar(RealScalar scalar) { return scalar; }
  static std::complex<double> ToScalar(const Element<kType>* scalar) {
    return *scalar;
  }

  // For OwnBlas::run.
  static void Run(void* routine, const Call& call) {
    const Element<kType> alpha = Fortran<kType, Int>::Narrow(call.alpha);
    const Element<kType> beta = Fortran<kType, Int>::Narrow(call.beta);
    if (call.routine == Routine::kGemm) {
      return Invoke<Routine::kGemm>(
          routine, kRowMajor, ToFlag(call.a.op), ToFlag(call.b.op), call.m,
          call.n, call.k, Pass(alpha), call.a.data, call.a.ld, call.b.data,
          call.b.ld, Pass(beta), call.c, call.ldc);
    }
    const Factor& a = call.on_side();
    Invoke<Routine::kTrsm>(routine, kRowMajor, ToFlag(call.side),
                           ToFlag(call.triangle), ToFlag(a.op),
                           ToFlag(call.diagonal), call.m, call.n, Pass(alpha),
                           a.data, a.ld, call.c, call.ldc);
  }

 private:
  static constexpr int kRowMajor = 101;
  static constexpr int kColumnMajor = 102;
  static constexpr int First(Op) { return 111; }
  static constexpr int First(Triangle) { return 121; }
  static constexpr int First(Diagonal) { return 131; }
  static constexpr int First(Side) { return 141; }

  static Flag ToFlag(auto value) {
    return First(value) + static_cast<int>(value);
  }
  static Scalar Pass(const Element<kType>& value) {
    if constexpr (IsComplex(kType)) {
      return &value;
    } else {
      return value;
    }
  }
};

// Makes a Call of a routine's arguments, as if they were row-major. `Api` is
// one of the above.
template <typename Api, Routine kRoutine>
class CallReader {
  using Flag = typename Api::Flag;
  using Size = typename Api::Size;
  using Scalar = typename Api::Scalar;

 public:
  // gemm
  static Call Read(Flag op_a, Flag op_b, Size m, Size n, Size k, Scalar alpha,
                   const void* a, Size lda, const void* b, Size ldb,
                   Scalar beta, void* c, Size ldc) {
    return {.type = Api::kType,
            .m = Api::ToSize(m),
            .n = Api::ToSize(n),
            .k = Api::ToSize(k),
            .alpha = Api::ToScalar(alpha),
            .beta = Api::ToScalar(beta),
            .a = {Api::template ToEnum<Op>(op_a), a, Api::ToSize(lda)},
            .b = {Api::template ToEnum<Op>(op_b), b, Api::ToSize(ldb)},
            .c = c,
            .ldc = Api::ToSize(ldc)};
  }

  // symm and hemm
  static Call Read(Flag side, Flag uplo, Size m, Size n, Scalar alpha,
                   const void* a, Size lda, const void* b, Size ldb,
                   Scalar beta, void* c, Size ldc)
    requires(!IsRankUpdate(kRoutine))
  {
    Call call = Sided(side, uplo, m, n, alpha, {Op::kNone, a, Api::ToSize(lda)},
                      {Op::kNone, b, Api::ToSize(ldb)}, c, ldc);
    call.beta = Api::ToScalar(beta);
    return call;
  }

  // trmm and trsm
  static Call Read(Flag side, Flag uplo, Flag op, Flag diagonal, Size m, Size n,
                   Scalar alpha, const void* a, Size lda, void* b, Size ldb) {
    Call call = Sided(side, uplo, m, n, alpha,
                      {Api::template ToEnum<Op>(op), a, Api::ToSize(lda)},
                      {Op::kNone, b, Api::ToSize(ldb)}, b, ldb);
    call.diagonal = Api::template ToEnum<Diagonal>(diagonal);
    return call;
  }

  // syr2k and her2k
  static Call Read(Flag uplo, Flag trans, Size n, Size k, auto alpha,
                   const void* a, Size lda, const void* b, Size ldb, auto beta,
                   void* c, Size ldc)
    requires(IsRankUpdate(kRoutine))
  {
    constexpr Op kOther =
        IsHermitian(kRoutine) ? Op::kConjugate : Op::kTranspose;
    Op op = Api::template ToEnum<Op>(trans);
    if (op != Op::kNone && op != kOther && IsComplex(Api::kType))
      op = Op::kUnknown;
    return {.routine = kRoutine,
            .type = Api::kType,
            .triangle = Api::template ToEnum<Triangle>(uplo),
            .m = Api::ToSize(n),
            .n = Api::ToSize(n),
            .k = Api::ToSize(k),
            .alpha = Api::ToScalar(alpha),
            .beta = Api::ToScalar(beta),
            .a = {op, a, Api::ToSize(lda)},
            .b = {op == Op::kNone ? kOther : Op::kNone, b, Api::ToSize(ldb)},
            .c = c,
            .ldc = Api::ToSize(ldc)};
  }

  // syrk and herk
  static Call Read(Flag uplo, Flag trans, Size n, Size k, auto alpha,
                   const void* a, Size lda, auto beta, void* c, Size ldc) {
    return Read(uplo, trans, n, k, alpha, a, lda, a, lda, beta, c, ldc);
  }

 private:
  static Call Sided(Flag flag, Flag uplo, Size m, Size n, Scalar alpha,
                    Factor square, Factor other, void* c, Size ldc) {
    const Side side = Api::template ToEnum<Side>(flag);
    const bool left = side == Side::kLeft;
    return {.routine = kRoutine,
            .type = Api::kType,
            .side = side,
            .triangle = Api::template ToEnum<Triangle>(uplo),
            .m = Api::ToSize(m),
            .n = Api::ToSize(n),
            .k = Api::ToSize(left ? m : n),
            .alpha = Api::ToScalar(alpha),
            .a = left ? square : other,
            .b = left ? other : square,
            .c = c,
            .ldc = Api::ToSize(ldc)};
  }
};

// That Call's flops(), from no more than its sizes: all that a small call pays.
template <typename Api, Routine kRoutine>
__attribute__((always_inline)) inline double ReadFlops(auto... arguments) {
  const std::tuple all(arguments...);
  constexpr int kSizes = Api::kLeading + (IsTriangular(kRoutine) ? 4 : 2);
  const int64_t first = Api::ToSize(std::get<kSizes>(all));
  const int64_t second = Api::ToSize(std::get<kSizes + 1>(all));
  int64_t third = first;
  if constexpr (kRoutine == Routine::kGemm) {
    third = Api::ToSize(std::get<kSizes + 2>(all));
  } else if constexpr (!IsRankUpdate(kRoutine)) {
    if (Api::template ToEnum<Side>(std::get<Api::kLeading>(all)) != Side::kLeft)
      third = second;
  }
  return FlopsOf(kRoutine, Api::kType, first, second, third);
}

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_INTERFACES_H_
