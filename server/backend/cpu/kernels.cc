#include "server/backend/cpu/kernels.h"

#include <cblas.h>

#include <Eigen/Core>
#include <algorithm>
#include <cstring>
#include <type_traits>

#include "common/strided_copy.h"

namespace remul::server {
namespace {

// Calls `visit` with a value of the C++ type of `dtype`.
template <typename Visit>
void WithType(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::kF32:
      return visit(0.0F);
    case DType::kF64:
      return visit(0.0);
    case DType::kF16:
      return visit(Eigen::half());
    case DType::kBF16:
      return visit(Eigen::bfloat16());
  }
}

template <typename T>
T& At(const Block& block, int64_t batch, int64_t row, int64_t col) {
  return reinterpret_cast<T*>(
      block.data)[batch * block.stride[kBatch] + row * block.stride[kRows] +
                  col * block.stride[kCols]];
}

// One matrix of a product.
template <typename T>
struct Matrix {
  T* At(int64_t row, int64_t col) const {
    return data + (column_major ? col * leading + row : row * leading + col);
  }
  CBLAS_TRANSPOSE transpose() const {
    return column_major ? CblasTrans : CblasNoTrans;
  }

  T* data;
  bool column_major;
  int64_t leading;
};

template <typename T>
void Blas(int64_t m, int64_t n, int64_t k, T alpha, Matrix<const T> a,
          Matrix<const T> b, T beta, Matrix<T> d) {
  const auto narrow = [](int64_t size) { return static_cast<blasint>(size); };
  const auto call = [&](auto gemm) {
    gemm(CblasRowMajor, a.transpose(), b.transpose(), narrow(m), narrow(n),
         narrow(k), alpha, a.data, narrow(a.leading), b.data, narrow(b.leading),
         beta, d.data, narrow(d.leading));
  };
  if constexpr (std::is_same_v<T, double>) {
    call(cblas_dgemm);
  } else {
    call(cblas_sgemm);
  }
}

// Packs a block of `matrix` into `to` as f32, in the order that it has.
template <typename T>
Matrix<const float> Widen(Matrix<const T> matrix, Range rows, Range cols,
                          float* to) {
  const int64_t lines = matrix.column_major ? cols.size : rows.size;
  const int64_t length = matrix.column_major ? rows.size : cols.size;
  for (int64_t i = 0; i < lines; ++i) {
    const T* from = matrix.At(rows.begin, cols.begin) + i * matrix.leading;
    std::transform(from, from + length, to + i * length,
                   [](T x) { return static_cast<float>(x); });
  }
  return {to, matrix.column_major, length};
}

template <typename In, typename Out>
void WidenedGemm(const GemmShape& shape, float alpha, Matrix<const In> a,
                 Matrix<const In> b, float beta, Matrix<Out> d,
                 std::vector<float>& workspace) {
  constexpr int64_t kSide = 2048;
  const int64_t m = std::min(shape.m, kSide);
  const int64_t n = std::min(shape.n, kSide);
  const int64_t k = std::min(shape.k, kSide);
  workspace.resize(std::max<size_t>(workspace.size(), m * k + k * n + m * n));
  float* const wide_a = workspace.data();
  float* const wide_b = wide_a + m * k;
  float* const sums = wide_b + k * n;
  for (int64_t i = 0; i < shape.m; i += m) {
    const Range rows{i, std::min(m, shape.m - i)};
    for (int64_t j = 0; j < shape.n; j += n) {
      const Range cols{j, std::min(n, shape.n - j)};
      for (int64_t l = 0; l < shape.k; l += k) {
        const Range depth{l, std::min(k, shape.k - l)};
        Blas<float>(rows.size, cols.size, depth.size, 1,
                    Widen(a, rows, depth, wide_a),
                    Widen(b, depth, cols, wide_b), l == 0 ? 0 : 1,
                    {sums, false, cols.size});
      }
      for (int64_t row = 0; row < rows.size; ++row) {
        Out* const to = d.At(i + row, j);
        for (int64_t col = 0; col < cols.size; ++col) {
          const float product = alpha * sums[row * cols.size + col];
          to[col] = static_cast<Out>(
              beta == 0 ? product
                        : product + beta * static_cast<float>(to[col]));
        }
      }
    }
  }
}

template <typename In, typename Out>
void BatchedGemm(const GemmShape& shape, const GemmArgs& args,
                 std::vector<float>& workspace) {
  for (int64_t i = 0; i < shape.batch; ++i) {
    const Matrix<const In> a{
        reinterpret_cast<const In*>(args.a) + i * shape.a.batch_stride,
        shape.a.column_major, shape.a.leading};
    const Matrix<const In> b{
        reinterpret_cast<const In*>(args.b) + i * shape.b.batch_stride,
        shape.b.column_major, shape.b.leading};
    const Matrix<Out> d{
        reinterpret_cast<Out*>(args.d) + i * shape.d.batch_stride, false,
        shape.d.leading};
    if constexpr (std::is_floating_point_v<In>) {
      Blas<In>(shape.m, shape.n, shape.k, static_cast<In>(args.alpha), a, b,
               static_cast<In>(args.beta), d);
    } else {
      WidenedGemm(shape, static_cast<float>(args.alpha), a, b,
                  static_cast<float>(args.beta), d, workspace);
    }
  }
}

}  // namespace

void HostTransfer(const PitchedCopy& copy) {
  for (int64_t row = 0; row < copy.height; ++row) {
    std::memcpy(copy.to + row * copy.to_pitch,
                copy.from + row * copy.from_pitch, copy.width);
  }
}

void HostRepack(const StridedCopy& copy) {
  const auto& [outer, middle, inner] = copy.axes;
  for (const StridedCopy::Part& part : copy.parts) {
    if (part.from != nullptr) {
      CopyStrided(std::array{part.count, middle.size, inner.size}, copy.width,
                  part.from, std::array{outer.from, middle.from, inner.from},
                  part.to, std::array{outer.to, middle.to, inner.to});
      continue;
    }
    for (int64_t i = 0; i < part.count; ++i) {
      for (int64_t j = 0; j < middle.size; ++j) {
        for (int64_t l = 0; l < inner.size; ++l) {
          std::memset(part.to + i * outer.to + j * middle.to + l * inner.to, 0,
                      copy.width);
        }
      }
    }
  }
}

void HostCombine(const Combination& combination) {
  const Block& d = combination.d;
  WithType(d.dtype, [&]<typename T>(T) {
    using Sum = std::conditional_t<std::is_same_v<T, double>, double, float>;
    for (int64_t i = 0; i < d.size[kBatch]; ++i) {
      for (int64_t row = 0; row < d.size[kRows]; ++row) {
        for (int64_t col = 0; col < d.size[kCols]; ++col) {
          Sum value = 0;
          if (combination.sums.data != nullptr) {
            value = static_cast<Sum>(combination.alpha) *
                    At<Sum>(combination.sums, i, row, col);
          }
          if (combination.c.data != nullptr) {
            value += static_cast<Sum>(combination.beta) *
                     static_cast<Sum>(At<T>(combination.c, i, row, col));
          }
          At<T>(d, i, row, col) = static_cast<T>(value);
        }
      }
    }
  });
}

void HostGemm(const GemmShape& shape, const GemmArgs& args,
              std::vector<float>& workspace) {
  WithType(shape.types.a, [&]<typename In>(In) {
    if constexpr (!std::is_floating_point_v<In>) {
      if (shape.types.d == DType::kF32)
        return BatchedGemm<In, float>(shape, args, workspace);
    }
    BatchedGemm<In, In>(shape, args, workspace);
  });
}

}  // namespace remul::server
