// cuBLASLt is column-major, so it is asked for D' = B' @ A': a row-major matrix
// is its own transpose there, and B comes first.

#include "server/backend/cuda/lt_plan.h"

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/backend/cuda/kernels.h"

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
    case DType::kC64:
      return CUDA_C_32F;
    case DType::kC128:
      return CUDA_C_64F;
    case DType::kI8:
      return CUDA_R_8I;
    case DType::kI32:
      return CUDA_R_32I;
    case DType::kI64:
      return CUDA_R_64I;
    case DType::kF8E4M3:
      return CUDA_R_8F_E4M3;
    case DType::kF8E5M2:
      return CUDA_R_8F_E5M2;
  }
  return CUDA_R_32F;
}

cublasComputeType_t ComputeTypeOf(const GemmShape& shape) {
  switch (shape.types.a) {
    case DType::kI8:
      return CUBLAS_COMPUTE_32I;
    case DType::kF64:
    case DType::kC128:
      return CUBLAS_COMPUTE_64F;
    default:
      return shape.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  }
}

cublasLtEpilogue_t EpilogueOf(const GemmShape& shape) {
  switch (shape.activation) {
    case Activation::kRelu:
      return shape.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case Activation::kGelu:
      return shape.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    default:
      return shape.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
}

// The numerical flags of algorithms that are less exact than `shape` asks.
uint64_t InexactFlags(const GemmShape& shape) {
  // Gauss's three multiplications lose the smaller part of a complex product.
  uint64_t flags = CUBLASLT_NUMERICAL_IMPL_FLAGS_ACCUMULATOR_16F |
                   CUBLASLT_NUMERICAL_IMPL_FLAGS_GAUSSIAN;
  if (SizeOf(shape.types.a) >= 4) {
    flags |= CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_16F |
             CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_16BF;
  }
  if (!shape.tf32) flags |= CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32;
  const cublasComputeType_t compute = ComputeTypeOf(shape);
  if (compute == CUBLAS_COMPUTE_64F || compute == CUBLAS_COMPUTE_32I)
    flags |= CUBLASLT_NUMERICAL_IMPL_FLAGS_ACCUMULATOR_32F;
  return flags;
}

// None, for an algorithm that does not tell.
uint64_t NumericalFlagsOf(const cublasLtMatmulAlgo_t& algorithm) {
  uint64_t flags = 0;
  size_t written = 0;
  return cublasLtMatmulAlgoCapGetAttribute(
             &algorithm, CUBLASLT_ALGO_CAP_NUMERICAL_IMPL_FLAGS, &flags,
             sizeof(flags), &written) == CUBLAS_STATUS_SUCCESS
             ? flags
             : 0;
}

cuComplex ToComplexFloat(Scalar scalar) {
  return make_cuComplex(static_cast<float>(scalar.real()),
                        static_cast<float>(scalar.imag()));
}

// Calls one of cuBLASLt's attribute setters.
template <typename Setter, typename Handle, typename Attribute, typename Value>
absl::Status Set(Setter setter, Handle handle, Attribute attribute,
                 Value value) {
  return Check(setter(handle, attribute, static_cast<const void*>(&value),
                      sizeof(value)),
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

// The same product of matrices that follow one another without gaps.
GemmShape Packed(GemmShape shape) {
  const auto pack = [](GemmShape::Matrix& matrix, int64_t rows, int64_t cols) {
    matrix.leading = matrix.column_major ? rows : cols;
    matrix.batch_stride = rows * cols;
  };
  pack(shape.a, shape.m, shape.k);
  pack(shape.b, shape.k, shape.n);
  pack(shape.d, shape.m, shape.n);
  return shape;
}

}  // namespace

absl::StatusOr<std::unique_ptr<GemmPlan>> LtPlan::Create(
    cublasLtHandle_t handle, const GemmShape& shape, int most_algorithms) {
  const auto create =
      [&](bool fused) -> absl::StatusOr<std::unique_ptr<GemmPlan>> {
    auto plan = std::make_unique<LtPlan>(shape, fused);
    REMUL_RETURN_IF_ERROR(plan->Describe());
    if (shape.deterministic) {
      LtPlan packed(Packed(shape), fused);
      REMUL_RETURN_IF_ERROR(packed.Describe());
      REMUL_RETURN_IF_ERROR(packed.ChooseAlgorithms(handle, most_algorithms));
      plan->algorithms_ = std::move(packed.algorithms_);
    } else {
      REMUL_RETURN_IF_ERROR(plan->ChooseAlgorithms(handle, most_algorithms));
    }
    return plan;
  };
  // From fp8 to f32, cuBLASLt takes a bias of bf16 alone.
  if (shape.bias && IsFp8(shape.types.a) && shape.types.d == DType::kF32)
    return create(false);
  auto plan = create(true);
  // In any other type, an epilogue of its own would round a second time.
  const bool separable =
      (shape.bias || shape.activation != Activation::kNone) &&
      shape.types.d == AccumulatorOf(shape.types.a);
  if (plan.ok() || !separable) return plan;
  return create(false);
}

absl::Status LtPlan::Describe() {
  REMUL_RETURN_IF_ERROR(
      Check(cublasLtMatmulDescCreate(matmul_.out(), ComputeTypeOf(shape_),
                                     ToCuda(AccumulatorOf(shape_.types.a))),
            "describe a product"));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    return Set(cublasLtMatmulDescSetAttribute, matmul_.get(), attribute, value);
  };
  const auto operation = [](const GemmShape::Matrix& matrix) -> int32_t {
    return matrix.conjugate      ? CUBLAS_OP_C
           : matrix.column_major ? CUBLAS_OP_T
                                 : CUBLAS_OP_N;
  };
  REMUL_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_TRANSA, operation(shape_.b)));
  REMUL_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_TRANSB, operation(shape_.a)));
  if (fused_) {
    REMUL_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_EPILOGUE,
                              static_cast<uint32_t>(EpilogueOf(shape_))));
  }
  if (fused_ && shape_.bias) {
    // The heuristic looks at this address for its alignment alone.
    REMUL_RETURN_IF_ERROR(
        set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t{kCudaAlignment}));
  }
  REMUL_RETURN_IF_ERROR(DescribeMatrix(shape_.types.a, shape_.batch, shape_.m,
                                       shape_.k, shape_.a, a_.out()));
  REMUL_RETURN_IF_ERROR(DescribeMatrix(shape_.types.b, shape_.batch, shape_.k,
                                       shape_.n, shape_.b, b_.out()));
  return DescribeMatrix(shape_.types.d, shape_.batch, shape_.m, shape_.n,
                        shape_.d, d_.out());
}

absl::Status LtPlan::ChooseAlgorithms(cublasLtHandle_t handle, int most) {
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
  REMUL_RETURN_IF_ERROR(Check(cublasLtMatmulPreferenceCreate(preference.out()),
                              "make a preference"));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute,
                          auto value) {
    return Set(cublasLtMatmulPreferenceSetAttribute, preference.get(),
               attribute, value);
  };
  REMUL_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                               static_cast<uint64_t>(shape_.workspace_bytes)));
  // The other split-k schemes keep partial sums in the output's type.
  REMUL_RETURN_IF_ERROR(
      prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
  for (const auto alignment : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                               CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                               CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                               CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    REMUL_RETURN_IF_ERROR(
        prefer(alignment, static_cast<uint32_t>(shape_.alignment)));
  }
  // Else all of its first choices for a large complex product may be Gauss's.
  REMUL_RETURN_IF_ERROR(
      prefer(CUBLASLT_MATMUL_PREF_IMPL_MASK, ~InexactFlags(shape_)));
  // Some may be unfit.
  constexpr int kSpare = 2;
  std::vector<cublasLtMatmulHeuristicResult_t> found(most + kSpare);
  int count = 0;
  REMUL_RETURN_IF_ERROR(Check(
      cublasLtMatmulAlgoGetHeuristic(handle, matmul_.get(), b_.get(), a_.get(),
                                     d_.get(), d_.get(), preference.get(),
                                     most + kSpare, found.data(), &count),
      "find an algorithm"));
  for (int i = 0; i < count && algorithms() < most; ++i) {
    if (found[i].state == CUBLAS_STATUS_SUCCESS &&
        (NumericalFlagsOf(found[i].algo) & InexactFlags(shape_)) == 0) {
      algorithms_.push_back(found[i].algo);
    }
  }
  if (!algorithms_.empty()) return absl::OkStatus();
  return absl::InternalError(
      absl::StrFormat("cuBLASLt has no exact enough algorithm among the %d it "
                      "found for %d of %d x %d x %d in %s",
                      count, shape_.batch, shape_.m, shape_.n, shape_.k,
                      DTypeName(shape_.types.a)));
}

absl::Status LtPlan::Run(cublasLtHandle_t handle, const GemmArgs& args,
                         std::byte* workspace, cudaStream_t stream) const {
  if (fused_ && shape_.bias) {
    REMUL_RETURN_IF_ERROR(Set(cublasLtMatmulDescSetAttribute, matmul_.get(),
                              CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.bias));
  }
  const auto run = [&](auto alpha, auto beta) {
    return cublasLtMatmul(handle, matmul_.get(), &alpha, args.b, b_.get(),
                          args.a, a_.get(), &beta, args.d, d_.get(), args.d,
                          d_.get(), &algorithms_[args.algorithm], workspace,
                          shape_.workspace_bytes, stream);
  };
  // A real factor is the first half of a complex one.
  const Scalar alpha = args.alpha;
  const Scalar beta = args.beta;
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  switch (ComputeTypeOf(shape_)) {
    case CUBLAS_COMPUTE_32I:
      status = run(static_cast<int32_t>(alpha.real()),
                   static_cast<int32_t>(beta.real()));
      break;
    case CUBLAS_COMPUTE_64F:
      status = run(make_cuDoubleComplex(alpha.real(), alpha.imag()),
                   make_cuDoubleComplex(beta.real(), beta.imag()));
      break;
    default:
      status = run(ToComplexFloat(alpha), ToComplexFloat(beta));
  }
  REMUL_RETURN_IF_ERROR(Check(status, "multiply"));
  return fused_ ? absl::OkStatus() : LaunchEpilogue(args, stream);
}

absl::Status LtPlan::LaunchEpilogue(const GemmArgs& args,
                                    cudaStream_t stream) const {
  const MatrixBatch d{.data = args.d,
                      .dtype = shape_.types.d,
                      .size = {shape_.batch, shape_.m, shape_.n},
                      .stride = {shape_.d.batch_stride, shape_.d.leading, 1}};
  MatrixBatch bias = d;
  bias.data = const_cast<std::byte*>(args.bias);
  bias.stride = {0, 0, 1};
  return Check(LaunchCombine({.sums = d,
                              .d = d,
                              .bias = bias,
                              .alpha = 1,
                              .activation = shape_.activation},
                             stream),
               "launch an epilogue");
}

}  // namespace remul::server
