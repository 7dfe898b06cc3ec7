// cuBLASLt is column-major, so it is asked for D' = B' @ A': a row-major matrix
// is its own transpose there, and B comes first.

#include "server/backend/cuda/lt_plan.h"

#include "common/status_macros.h"

namespace remul::server {
namespace {

cudaDataType ToCuda(DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return CUDA_R_32F;
    case DType::kF64:
      return CUDA_R_64F;
    case DType::kF16:
      return CUDA_R_16F;
    case DType::kBF16:
      return CUDA_R_16BF;
  }
  return CUDA_R_32F;
}

// Calls one of cuBLASLt's attribute setters.
template <typename Setter, typename Handle, typename Attribute, typename Value>
absl::Status Set(Setter setter, Handle handle, Attribute attribute,
                 Value value) {
  return Check(setter(handle, attribute, &value, sizeof(value)),
               "set an attribute");
}

absl::Status DescribeMatrix(DType dtype, int64_t batch, int64_t rows,
                            int64_t cols, const GemmShape::Matrix& matrix,
                            cublasLtMatrixLayout_t* layout) {
  if (!matrix.column_major) std::swap(rows, cols);
  REMUL_RETURN_IF_ERROR(
      Check(cublasLtMatrixLayoutCreate(layout, ToCuda(dtype), rows, cols,
                                       matrix.leading),
            "describe a matrix"));
  REMUL_RETURN_IF_ERROR(Set(cublasLtMatrixLayoutSetAttribute, *layout,
                            CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                            static_cast<int32_t>(batch)));
  return Set(cublasLtMatrixLayoutSetAttribute, *layout,
             CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
}

}  // namespace

absl::StatusOr<std::unique_ptr<GemmPlan>> LtPlan::Create(
    cublasLtHandle_t handle, const GemmShape& shape, uint64_t workspace_bytes) {
  auto plan = std::make_unique<LtPlan>();
  REMUL_RETURN_IF_ERROR(plan->Describe(shape));
  REMUL_RETURN_IF_ERROR(plan->ChooseAlgorithm(handle, workspace_bytes));
  return plan;
}

absl::Status LtPlan::Describe(const GemmShape& shape) {
  const DType sums = AccumulatorOf(shape.types.a);
  f64_ = sums == DType::kF64;
  REMUL_RETURN_IF_ERROR(Check(
      cublasLtMatmulDescCreate(matmul_.out(),
                               f64_ ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                               ToCuda(sums)),
      "describe a product"));
  const auto operation = [](const GemmShape::Matrix& matrix) -> int32_t {
    return matrix.column_major ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  REMUL_RETURN_IF_ERROR(Set(cublasLtMatmulDescSetAttribute, matmul_.get(),
                            CUBLASLT_MATMUL_DESC_TRANSA, operation(shape.b)));
  REMUL_RETURN_IF_ERROR(Set(cublasLtMatmulDescSetAttribute, matmul_.get(),
                            CUBLASLT_MATMUL_DESC_TRANSB, operation(shape.a)));
  REMUL_RETURN_IF_ERROR(DescribeMatrix(shape.types.a, shape.batch, shape.m,
                                       shape.k, shape.a, a_.out()));
  REMUL_RETURN_IF_ERROR(DescribeMatrix(shape.types.b, shape.batch, shape.k,
                                       shape.n, shape.b, b_.out()));
  return DescribeMatrix(shape.types.d, shape.batch, shape.m, shape.n, shape.d,
                        d_.out());
}

absl::Status LtPlan::ChooseAlgorithm(cublasLtHandle_t handle,
                                     uint64_t workspace_bytes) {
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
  REMUL_RETURN_IF_ERROR(Check(cublasLtMatmulPreferenceCreate(preference.out()),
                              "make a preference"));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute,
                          auto value) {
    return Set(cublasLtMatmulPreferenceSetAttribute, preference.get(),
               attribute, value);
  };
  REMUL_RETURN_IF_ERROR(
      prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes));
  // The other split-k schemes keep partial sums in the output's type.
  REMUL_RETURN_IF_ERROR(
      prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
  for (const auto alignment : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                               CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                               CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                               CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    REMUL_RETURN_IF_ERROR(prefer(alignment, kCudaAlignment));
  }
  cublasLtMatmulHeuristicResult_t best{};
  int count = 0;
  REMUL_RETURN_IF_ERROR(
      Check(cublasLtMatmulAlgoGetHeuristic(handle, matmul_.get(), b_.get(),
                                           a_.get(), d_.get(), d_.get(),
                                           preference.get(), 1, &best, &count),
            "find an algorithm"));
  REMUL_RETURN_IF_ERROR(
      Check(count == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : best.state,
            "find an algorithm"));
  algorithm_ = best.algo;
  return absl::OkStatus();
}

absl::Status LtPlan::Run(cublasLtHandle_t handle, const GemmArgs& args,
                         std::span<std::byte> workspace,
                         cudaStream_t stream) const {
  const auto run = [&](auto alpha, auto beta) {
    return cublasLtMatmul(handle, matmul_.get(), &alpha, args.b, b_.get(),
                          args.a, a_.get(), &beta, args.d, d_.get(), args.d,
                          d_.get(), &algorithm_, workspace.data(),
                          workspace.size(), stream);
  };
  return Check(
      f64_ ? run(args.alpha, args.beta)
           : run(static_cast<float>(args.alpha), static_cast<float>(args.beta)),
      "multiply");
}

}  // namespace remul::server
