#ifndef REMUL_SERVER_BACKEND_CUDA_HANDLES_H_
#define REMUL_SERVER_BACKEND_CUDA_HANDLES_H_

// Statuses from CUDA's error codes, and owners for its handles.

#include <cublasLt.h>
#include <cuda_runtime_api.h>

#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace remul::server {

inline absl::Status Check(cudaError_t error, const char* what) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // So that a later call does not report it again.
  return {
      error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                         : absl::StatusCode::kInternal,
      absl::StrCat("CUDA failed to ", what, ": ", cudaGetErrorString(error))};
}

inline absl::Status Check(cublasStatus_t error, const char* what) {
  if (error == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("cuBLASLt failed to ", what, ": ",
                                          cublasLtGetStatusString(error)));
}

// Makes a GPU the calling thread's. A failure also shows in the next call.
inline cudaError_t EnterGpu(int ordinal) {
  thread_local int current = -1;
  if (current == ordinal) return cudaSuccess;
  const cudaError_t error = cudaSetDevice(ordinal);
  if (error == cudaSuccess) current = ordinal;
  return error;
}

// Owns a handle that `kDestroy` frees.
template <typename Handle, auto kDestroy>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept
      : handle_(std::exchange(other.handle_, nullptr)) {}
  Owned& operator=(Owned other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Owned() {
    if (handle_ != nullptr) kDestroy(handle_);
  }

  Handle get() const { return handle_; }
  // For the call that creates the handle.
  Handle* out() { return &handle_; }

 private:
  Handle handle_ = nullptr;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_HANDLES_H_
