#ifndef REMUL_SERVER_BACKEND_CUDA_LT_PLAN_H_
#define REMUL_SERVER_BACKEND_CUDA_LT_PLAN_H_

#include <memory>
#include <span>

#include "server/backend/cuda/handles.h"
#include "server/backend/device.h"

namespace remul::server {

// What every operand's address and strides are multiples of, in bytes.
inline constexpr uint32_t kCudaAlignment = 16;

// cuBLASLt's descriptors and algorithm for one shape.
class LtPlan final : public GemmPlan {
 public:
  static absl::StatusOr<std::unique_ptr<GemmPlan>> Create(
      cublasLtHandle_t handle, const GemmShape& shape,
      uint64_t workspace_bytes);

  absl::Status Run(cublasLtHandle_t handle, const GemmArgs& args,
                   std::span<std::byte> workspace, cudaStream_t stream) const;

 private:
  using MatrixLayout =
      Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  absl::Status Describe(const GemmShape& shape);
  absl::Status ChooseAlgorithm(cublasLtHandle_t handle,
                               uint64_t workspace_bytes);

  bool f64_ = false;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> matmul_;
  MatrixLayout a_;
  MatrixLayout b_;
  MatrixLayout d_;
  cublasLtMatmulAlgo_t algorithm_{};
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_LT_PLAN_H_
