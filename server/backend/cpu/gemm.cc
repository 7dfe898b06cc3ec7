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

struct Product {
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
void Call(Gemm gemm, const Product& product, Factor alpha, Factor beta) {
  const auto narrow = [](int64_t size) { return static_cast<blasint>(size); };
  const Input& a = product.a;
  const Input& b = product.b;
  gemm(CblasRowMajor, a.transpose(), b.transpose(), narrow(product.m),
       narrow(product.n), narrow(product.k), alpha,
       reinterpret_cast<const Real*>(a.data), narrow(a.layout.leading),
       reinterpret_cast<const Real*>(b.data), narrow(b.layout.leading), beta,
       reinterpret_cast<Real*>(product.d.data),
       narrow(product.d.layout.leading));
}

// All three matrices are f32, f64, c64 or c128.
void Blas(const Product& product) {
  const std::complex<float> alpha(product.alpha);
  const std::complex<float> beta(product.beta);
  switch (product.d.dtype) {
    case DType::kC128:
      return Call<double>(cblas_zgemm, product, &product.alpha, &product.beta);
    case DType::kC64:
      return Call<float>(cblas_cgemm, product, &alpha, &beta);
    case DType::kF64:
      return Call<double>(cblas_dgemm, product, product.alpha.real(),
                          product.beta.real());
    default:
      return Call<float>(cblas_sgemm, product, alpha.real(), beta.real());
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
                 const Product& product) {
  const auto block = [&](const Output& matrix, int64_t row, int64_t col) {
    return Block{.data = matrix.At(row, col),
                 .dtype = matrix.dtype,
                 .size = {1, rows.size, cols.size},
                 .stride = {0, matrix.layout.leading, 1}};
  };
  const Block d = block(product.d, rows.begin, cols.begin);
  HostCombine({.sums = block(sums, 0, 0),
               .c = product.beta == 0.0 ? Block() : d,
               .d = d,
               .alpha = product.alpha,
               .beta = product.beta});
}

void WidenedGemm(const Product& product, std::vector<float>& workspace) {
  constexpr int64_t kSide = 2048;
  // So many products of i8 sum to 2^24 at most, up to which f32 is exact.
  constexpr int64_t kExactDepth = 1024;
  const bool integer = product.d.dtype == DType::kI32;
  const int64_t m = std::min(product.m, kSide);
  const int64_t n = std::min(product.n, kSide);
  const int64_t k = std::min(product.k, integer ? kExactDepth : kSide);
  workspace.resize(std::max<size_t>(workspace.size(), m * k + k * n + m * n));
  float* const wide_a = workspace.data();
  float* const wide_b = wide_a + m * k;
  float* const wide_d = wide_b + k * n;
  for (int64_t i = 0; i < product.m; i += m) {
    const Range rows{i, std::min(m, product.m - i)};
    for (int64_t j = 0; j < product.n; j += n) {
      const Range cols{j, std::min(n, product.n - j)};
      const Output sums{reinterpret_cast<std::byte*>(wide_d),
                        DType::kF32,
                        {false, cols.size}};
      for (int64_t l = 0; l < product.k; l += k) {
        const Range depth{l, std::min(k, product.k - l)};
        Blas({rows.size, cols.size, depth.size, 1,
              WidenBlock(product.a, rows, depth, wide_a),
              WidenBlock(product.b, depth, cols, wide_b),
              l == 0 || integer ? 0 : 1, sums});
        if (integer) {
          StoreIntegers(wide_d, rows, cols, l > 0 || product.beta != 0.0,
                        product.d);
        }
      }
      if (!integer) StoreFloats(sums, rows, cols, product);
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
    const Product product{shape.m,      shape.n,      shape.k,   args.alpha,
                          a.InBatch(i), b.InBatch(i), args.beta, d.InBatch(i)};
    if (SizeOf(a.dtype) < 4) {
      WidenedGemm(product, workspace);
    } else {
      Blas(product);
    }
  }
}

}  // namespace remul::server
