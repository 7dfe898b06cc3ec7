#ifndef REMUL_SERVER_BACKEND_CUDA_LAUNCH_GRAPH_H_
#define REMUL_SERVER_BACKEND_CUDA_LAUNCH_GRAPH_H_

#include <memory>

#include "common/status_macros.h"
#include "server/backend/cuda/handles.h"
#include "server/backend/device.h"

namespace remul::server {

// Captured launches, as a CUDA graph.
class LaunchGraph final : public CapturedLaunches {
 public:
  // As Device::Capture. Other threads' calls go on meanwhile.
  static absl::StatusOr<std::unique_ptr<CapturedLaunches>> Capture(
      cudaStream_t stream, absl::FunctionRef<absl::Status()> queue) {
    REMUL_RETURN_IF_ERROR(
        Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed),
              "begin a capture"));
    absl::Status status = queue();
    Owned<cudaGraph_t, cudaGraphDestroy> graph;
    status.Update(
        Check(cudaStreamEndCapture(stream, graph.out()), "end a capture"));
    REMUL_RETURN_IF_ERROR(status);
    auto launches = std::make_unique<LaunchGraph>();
    REMUL_RETURN_IF_ERROR(Check(
        cudaGraphInstantiateWithFlags(launches->graph_.out(), graph.get(), 0),
        "instantiate a graph"));
    return launches;
  }

  absl::Status Launch(cudaStream_t stream) const {
    return Check(cudaGraphLaunch(graph_.get(), stream), "launch a graph");
  }

 private:
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_LAUNCH_GRAPH_H_
