#include <cblas.h>

#include <algorithm>
#include <complex>

#include "server/backend/cpu/convert.h"
#include "server/backend/cpu/kernels.h"
#include "server/backend/cpu/tiny_gemm.h"

namespace remul::server {
namespace {

// OpenBLAS runs a product of up to so many multiplications on the calling
// thread. For complex numbers it is an eighth.
constexpr int64_t kMostUnthreaded = 1 << 18;
// One thread finishes so many sooner than another's step would end.
constexpr double kMostUrgent = 1 << 30;

// One matrix of a product.
template <typename Byte>
struct Matrix {
  Byte* At(int64_t row, int64_t col) const {
    if (layout.column_major) std::swap(row, col);
    return data + (row * layout.leading + col) * SizeOf(dtype);
  }
  Matrix From(int64_t row, int64_t col) const {
    return {At(row, col), dtype, layout};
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
  bool urgent;
};

GemmCall CallOf(const GemmShape& shape, const GemmArgs& args, int64_t matrix,
                bool urgent) {
  return {shape.m,
          shape.n,
          shape.k,
          args.alpha,
          Input{args.a, shape.types.a, shape.a}.InBatch(matrix),
          Input{args.b, shape.types.b, shape.b}.InBatch(matrix),
          args.beta,
          Output{args.d, shape.types.d, shape.d}.InBatch(matrix),
          urgent};
}

blasint Narrow(int64_t size) { return static_cast<blasint>(size); }

// Calls one of OpenBLAS's functions, whose elements are made of `Real`.
template <typename Real, typename Function, typename Factor>
void Call(Function gemm, const GemmCall& call, Factor alpha, Factor beta) {
  const Input& a = call.a;
  const Input& b = call.b;
  gemm(CblasRowMajor, a.transpose(), b.transpose(), Narrow(call.m),
       Narrow(call.n), Narrow(call.k), alpha,
       reinterpret_cast<const Real*>(a.data), Narrow(a.layout.leading),
       reinterpret_cast<const Real*>(b.data), Narrow(b.layout.leading), beta,
       reinterpret_cast<Real*>(call.d.data), Narrow(call.d.layout.leading));
}

void Gemm(const GemmCall& call) {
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

// Whether it is a real matrix times a contiguous vector.
bool IsGemv(const GemmCall& call) {
  if (IsComplex(call.d.dtype)) return false;
  if (call.m == 1) return !call.a.layout.column_major;
  return call.n == 1 && call.d.layout.leading == 1 &&
         (call.b.layout.column_major || call.b.layout.leading == 1);
}

// It reads the matrix where it is. Gemm would spend most of its time copying
// it.
template <typename Real, typename Function>
void Gemv(Function gemv, const GemmCall& call) {
  const bool row = call.m == 1;
  const Input& matrix = row ? call.b : call.a;
  const int64_t length = row ? call.n : call.m;
  const bool along_k = row == matrix.layout.column_major;
  auto* d = reinterpret_cast<Real*>(call.d.data);
  // Whether a beta of 0 clears NaN depends on the version.
  if (call.beta == 0.0) std::fill_n(d, length, 0);
  gemv(CblasRowMajor, along_k ? CblasNoTrans : CblasTrans,
       Narrow(along_k ? length : call.k), Narrow(along_k ? call.k : length),
       static_cast<Real>(call.alpha.real()),
       reinterpret_cast<const Real*>(matrix.data),
       Narrow(matrix.layout.leading),
       reinterpret_cast<const Real*>((row ? call.a : call.b).data), 1,
       static_cast<Real>(call.beta.real()), d, 1);
}

void OnBlasThreads(const GemmCall& call) {
  if (!IsGemv(call)) return Gemm(call);
  // Each thread gets an equal part, so one that shares its core with a
  // transport holds up all. Memory sets the pace here, and cores can be spared.
  const int threads = openblas_get_num_threads();
  openblas_set_num_threads(threads - threads / 4);
  if (call.d.dtype == DType::kF64) {
    Gemv<double>(cblas_dgemv, call);
  } else {
    Gemv<float>(cblas_sgemv, call);
  }
  openblas_set_num_threads(threads);
}

// In parts of at most `most` multiplications.
void InParts(const GemmCall& call, int64_t most) {
  const int64_t m = std::min<int64_t>(call.m, 64);
  const int64_t k = std::min({call.k, int64_t{128}, most / m});
  const int64_t n = std::min(call.n, most / (m * k));
  for (int64_t i = 0; i < call.m; i += m) {
    for (int64_t l = 0; l < call.k; l += k) {
      for (int64_t j = 0; j < call.n; j += n) {
        Gemm({std::min(m, call.m - i), std::min(n, call.n - j),
              std::min(k, call.k - l), call.alpha, call.a.From(i, l),
              call.b.From(l, j), l == 0 ? call.beta : 1, call.d.From(i, j)});
      }
    }
  }
}

// All three matrices are f32, f64, c64 or c128.
void Blas(const GemmCall& call) {
  const int64_t most = kMostUnthreaded / (IsComplex(call.d.dtype) ? 8 : 1);
  if (call.m * call.n <= most / call.k) return Gemm(call);
  absl::Mutex& mutex = BlasThreadsMutex();
  if (!call.urgent) {
    mutex.Lock();
  } else if (!mutex.TryLock()) {
    return InParts(call, most);
  }
  OnBlasThreads(call);
  mutex.Unlock();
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
              l == 0 || integer ? 0 : 1, sums, call.urgent});
        if (integer) {
          StoreIntegers(wide_d, rows, cols, l > 0 || call.beta != 0.0, call.d);
        }
      }
      if (!integer) StoreFloats(sums, rows, cols, call);
    }
  }
}

// A batch of f32, f64, c64 or c128.
void NativeBatch(const GemmShape& shape, const GemmArgs& args, bool urgent) {
  if (SuitsHostTinyGemm(shape)) return HostTinyGemm(shape, args);
  for (int64_t i = 0; i < shape.batch; ++i)
    Blas(CallOf(shape, args, i, urgent));
}

// Whether it is a plain product of tiny halves, with no gaps in any batch.
bool WidensWhole(const GemmShape& shape, const GemmArgs& args) {
  const auto packed = [](const GemmShape::Matrix& matrix, int64_t rows,
                         int64_t cols) {
    return matrix.leading == (matrix.column_major ? rows : cols) &&
           matrix.batch_stride == rows * cols;
  };
  return AreTiny(shape.types.a, shape.m, shape.n, shape.k) &&
         args.alpha == 1.0 && args.beta == 0.0 &&
         packed(shape.a, shape.m, shape.k) &&
         packed(shape.b, shape.k, shape.n) && packed(shape.d, shape.m, shape.n);
}

// Converts many matrices in one run.
void WidenedBatch(const GemmShape& shape, const GemmArgs& args,
                  std::vector<float>& workspace) {
  constexpr int64_t kElements = 4 * kTinySide * kTinySide;
  const auto [a_size, b_size, d_size] = std::array{
      shape.a.batch_stride, shape.b.batch_stride, shape.d.batch_stride};
  const int64_t most = kElements / std::max({a_size, b_size, d_size});
  workspace.resize(std::max<size_t>(workspace.size(), 3 * kElements));
  float* const a = workspace.data();
  float* const b = a + kElements;
  float* const d = b + kElements;
  const GemmTypes types = shape.types;
  GemmShape wide = shape;
  wide.types = {DType::kF32, DType::kF32, DType::kF32};
  for (int64_t i = 0; i < shape.batch; i += most) {
    wide.batch = std::min(most, shape.batch - i);
    LoadRun({types.a, wide.batch * a_size},
            args.a + i * a_size * SizeOf(types.a), a);
    LoadRun({types.b, wide.batch * b_size},
            args.b + i * b_size * SizeOf(types.b), b);
    NativeBatch(
        wide,
        {reinterpret_cast<std::byte*>(a), reinterpret_cast<std::byte*>(b),
         reinterpret_cast<std::byte*>(d), 1, 0},
        /*urgent=*/false);
    StoreRun({types.d, wide.batch * d_size}, d,
             args.d + i * d_size * SizeOf(types.d));
  }
}

}  // namespace

absl::Mutex& BlasThreadsMutex() {
  static absl::Mutex mutex(absl::kConstInit);
  return mutex;
}

void HostGemm(const GemmShape& shape, const GemmArgs& args,
              std::vector<float>& workspace, bool urgent) {
  urgent &= static_cast<double>(shape.batch * shape.m * shape.n) *
                static_cast<double>(shape.k) <=
            kMostUrgent;
  if (SizeOf(shape.types.a) >= 4) return NativeBatch(shape, args, urgent);
  if (WidensWhole(shape, args)) return WidenedBatch(shape, args, workspace);
  for (int64_t i = 0; i < shape.batch; ++i)
    WidenedGemm(CallOf(shape, args, i, urgent), workspace);
}

}  // namespace remul::server
