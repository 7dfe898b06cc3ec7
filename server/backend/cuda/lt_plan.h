#ifndef REMUL_SERVER_BACKEND_CUDA_LT_PLAN_H_
#define REMUL_SERVER_BACKEND_CUDA_LT_PLAN_H_

#include <memory>
#include <vector>

#include "server/backend/cuda/handles.h"
#include "server/backend/device.h"

namespace remul::server {

// What addresses and strides are multiples of on the fast path, in bytes.
inline constexpr uint32_t kCudaAlignment = 16;

// cuBLASLt's descriptors and algorithms for one shape.
class LtPlan final : public GemmPlan {
 public:
  // The plan has from 1 to `most_algorithms`.
  static absl::StatusOr<std::unique_ptr<GemmPlan>> Create(
      cublasLtHandle_t handle, const GemmShape& shape, int most_algorithms);

  LtPlan(const GemmShape& shape, bool fused) : shape_(shape), fused_(fused) {}

  int algorithms() const override {
    return static_cast<int>(algorithms_.size());
  }

  // `workspace` has the shape's bytes. One thread at a time may call this, as
  // it puts the bias in the descriptor.
  absl::Status Run(cublasLtHandle_t handle, const GemmArgs& args,
                   std::byte* workspace, cudaStream_t stream) const;

 private:
  using MatrixLayout =
      Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  absl::Status Describe();
  absl::Status ChooseAlgorithms(cublasLtHandle_t handle, int most);
  // Applies the bias and the activation to d in place.
  absl::Status LaunchEpilogue(const GemmArgs& args, cudaStream_t stream) const;

  const GemmShape shape_;
  // False if the epilogue takes a launch of its own.
  const bool fused_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> matmul_;
  MatrixLayout a_;
  MatrixLayout b_;
  MatrixLayout d_;
  std::vector<cublasLtMatmulAlgo_t> algorithms_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_LT_PLAN_H_
