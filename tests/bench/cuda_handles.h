// Owners of CUDA memory and handles, for the baselines.
#ifndef REMUL_TESTS_BENCH_CUDA_HANDLES_H_
#define REMUL_TESTS_BENCH_CUDA_HANDLES_H_

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <span>

#include "absl/strings/str_cat.h"
#include "tests/bench/measure.h"

// Ends the program, naming the call, unless CUDA or cuBLAS reports success.
#define REMUL_MUST_CUDA(call) ::remul::bench::MustCuda(call, #call)

namespace remul::bench {

inline void MustCuda(cudaError_t error, const char* call) {
  if (error != cudaSuccess) {
    Fail(absl::StrCat(call, ": ", cudaGetErrorString(error)));
  }
}

inline void MustCuda(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    Fail(absl::StrCat(call, ": ", cublasGetStatusString(status)));
  }
}

// Owns a handle or pointer, which the creating call writes through out().
template <typename Handle, auto Destroy>
class Owned {
 public:
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle_ != nullptr) Destroy(handle_);
  }

  Handle* out() { return &handle_; }
  Handle get() const { return handle_; }

 private:
  Handle handle_ = nullptr;
};

class Stream {
 public:
  Stream() {
    REMUL_MUST_CUDA(
        cudaStreamCreateWithFlags(stream_.out(), cudaStreamNonBlocking));
  }
  cudaStream_t get() const { return stream_.get(); }

 private:
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
};

// The work that `queue` puts on `stream`, to be launched there again.
class Graph {
 public:
  template <typename Queue>
  Graph(const Stream& stream, const Queue& queue) : stream_(stream) {
    Owned<cudaGraph_t, cudaGraphDestroy> captured;
    REMUL_MUST_CUDA(
        cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeRelaxed));
    queue();
    REMUL_MUST_CUDA(cudaStreamEndCapture(stream.get(), captured.out()));
    REMUL_MUST_CUDA(cudaGraphInstantiate(graph_.out(), captured.get(), 0));
  }
  void Launch() const {
    REMUL_MUST_CUDA(cudaGraphLaunch(graph_.get(), stream_.get()));
  }

 private:
  const Stream& stream_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph_;
};

class DeviceMemory {
 public:
  explicit DeviceMemory(size_t bytes) {
    REMUL_MUST_CUDA(cudaMalloc(memory_.out(), bytes));
  }
  void* get() const { return memory_.get(); }

 private:
  Owned<void*, cudaFree> memory_;
};

template <typename T>
class PinnedArray {
 public:
  explicit PinnedArray(size_t count) : count_(count) {
    REMUL_MUST_CUDA(cudaMallocHost(memory_.out(), count * sizeof(T)));
  }
  T* data() const { return static_cast<T*>(memory_.get()); }
  std::span<T> span() const { return {data(), count_}; }

 private:
  size_t count_;
  Owned<void*, cudaFreeHost> memory_;
};

}  // namespace remul::bench

#endif  // REMUL_TESTS_BENCH_CUDA_HANDLES_H_
