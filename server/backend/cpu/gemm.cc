#include <cblas.h>

#include <algorithm>
#include <complex>

#include "server/backend/cpu/convert.h"
#include "server/backend/cpu/kernels.h"

namespace remul::server {
namespace {

// One matrix of a product.
template <typename Byte>
struct Matrix {
  Byte* At(int64_t row, int64_t col) const {
    if (layout.column_major) std::swap(row, col);
    return data + (row * layout.leading + col) * SizeOf(dtype);
  }
  Matrix InBatch(int64_t index) const {
    return {data + index * layout.batch_stride * SizeOf(dtype), dtype, layout};
  }
  CBLAS_TRANSPOSE transpose() const {
    return layout.conjugate      ? CblasConjTrans
           : layout.column_major ? CblasTrans
                                 : CblasNoTrans;
  }

  Byte* data;
  DType dtype;
  GemmShape::Matrix layout;
};
using Input = Matrix<const std::byte>;
using Output = Matrix<std::byte>;

struct GemmCall {
  int64_t m;
  int64_t n;
  int64_t k;
  Scalar alpha;
  Input a;
  Input b;
  Scalar beta;
  Output d;
};

// Calls one of OpenBLAS's functions, whose elements are made of `Real`.
template <typename Real, typename Gemm, typename Factor>
void Call(Gemm gemm, const GemmCall& call, Factor alpha, Factor beta) {
  const auto narrow = [](int64_t size) { return static_cast<blasint>(size); };
  const Input& a = call.a;
  const Input& b = call.b;
  gemm(CblasRowMajor, a.transpose(), b.transpose(), narrow(call.m),
       narrow(call.n), narrow(call.k), alpha,
       reinterpret_cast<const Real*>(a.data), narrow(a.layout.leading),
       reinterpret_cast<const Real*>(b.data), narrow(b.layout.leading), beta,
       reinterpret_cast<Real*>(call.d.data), narrow(call.d.layout.leading));
}

// All three matrices are f32, f64, c64 or c128.
void Blas(const GemmCall& call) {
  const std::complex<float> alpha(call.alpha);
  const std::complex<float> beta(call.beta);
  switch (call.d.dtype) {
    case DType::kC128:
      return Call<double>(cblas_zgemm, call, &call.alpha, &call.beta);
    case DType::kC64:
      return Call<float>(cblas_cgemm, call, &alpha, &beta);
    case DType::kF64:
      return Call<double>(cblas_dgemm, call, call.alpha.real(),
                          call.beta.real());
    default:
      return Call<float>(cblas_sgemm, call, alpha.real(), beta.real());
  }
}

// Packs a block of `matrix` into `to` as f32, in the order that it has.
Input WidenBlock(const Input& matrix, Range rows, Range cols, float* to) {
  const bool column_major = matrix.layout.column_major;
  const int64_t lines = column_major ? cols.size : rows.size;
  const int64_t length = column_major ? rows.size : cols.size;
  const std::byte* from = matrix.At(rows.begin, cols.begin);
  const int64_t pitch = matrix.layout.leading * SizeOf(matrix.dtype);
  for (int64_t i = 0; i < lines; ++i)
    LoadRun({matrix.dtype, length}, from + i * pitch, to + i * length);
  return {
      reinterpret_cast<std::byte*>(to), DType::kF32, {column_major, length}};
}

// Writes packed whole numbers to a block of an i32 matrix, or adds them to it.
void StoreIntegers(const float* sums, Range rows, Range cols, bool add,
                   const Output& d) {
  for (int64_t row = rows.begin; row < rows.end(); ++row) {
    auto* to = reinterpret_cast<int32_t*>(d.At(row, cols.begin));
    for (int64_t col = 0; col < cols.size; ++col)
      to[col] = static_cast<int32_t>(*sums++) + (add ? to[col] : 0);
  }
}

// Finishes a block of a float product from its packed sums.
void StoreFloats(const Output& sums, Range rows, Range cols,
                 const GemmCall& call) {
  const auto part = [&](const Output& matrix, int64_t row, int64_t col) {
    return MatrixBatch{.data = matrix.At(row, col),
                       .dtype = matrix.dtype,
                       .size = {1, rows.size, cols.size},
                       .stride = {0, matrix.layout.leading, 1}};
  };
  const MatrixBatch d = part(call.d, rows.begin, cols.begin);
  HostCombine({.sums = part(sums, 0, 0),
               .c = call.beta == 0.0 ? MatrixBatch() : d,
               .d = d,
               .alpha = call.alpha,
               .beta = call.beta});
}

void WidenedGemm(const GemmCall& call, std::vector<float>& workspace) {
  constexpr int64_t kSide = 2048;
  // So many products of i8 sum to 2^24 at most, up to which f32 is exact.
  constexpr int64_t kExactDepth = 1024;
  const bool integer = call.d.dtype == DType::kI32;
  const int64_t m = std::min(call.m, kSide);
  const int64_t n = std::min(call.n, kSide);
  const int64_t k = std::min(call.k, integer ? kExactDepth : kSide);
  workspace.resize(std::max<size_t>(workspace.size(), m * k + k * n + m * n));
  float* const wide_a = workspace.data();
  float* const wide_b = wide_a + m * k;
  float* const wide_d = wide_b + k * n;
  for (int64_t i = 0; i < call.m; i += m) {
    const Range rows{i, std::min(m, call.m - i)};
    for (int64_t j = 0; j < call.n; j += n) {
      const Range cols{j, std::min(n, call.n - j)};
      const Output sums{reinterpret_cast<std::byte*>(wide_d),
                        DType::kF32,
                        {false, cols.size}};
      for (int64_t l = 0; l < call.k; l += k) {
        const Range depth{l, std::min(k, call.k - l)};
        Blas({rows.size, cols.size, depth.size, 1,
              WidenBlock(call.a, rows, depth, wide_a),
              WidenBlock(call.b, depth, cols, wide_b),
              l == 0 || integer ? 0 : 1, sums});
        if (integer) {
          StoreIntegers(wide_d, rows, cols, l > 0 || call.beta != 0.0, call.d);
        }
      }
      if (!integer) StoreFloats(sums, rows, cols, call);
    }
  }
}

}  // namespace

void HostGemm(const GemmShape& shape, const GemmArgs& args,
              std::vector<float>& workspace) {
  const Input a{args.a, shape.types.a, shape.a};
  const Input b{args.b, shape.types.b, shape.b};
  const Output d{args.d, shape.types.d, shape.d};
  for (int64_t i = 0; i < shape.batch; ++i) {
    const GemmCall call{shape.m,      shape.n,      shape.k,   args.alpha,
                        a.InBatch(i), b.InBatch(i), args.beta, d.InBatch(i)};
    if (SizeOf(a.dtype) < 4) {
      WidenedGemm(call, workspace);
    } else {
      Blas(call);
    }
  }
}

}  // namespace remul::server
