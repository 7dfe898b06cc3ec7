#include "server/executor/stages.h"

#include <algorithm>
#include <utility>

#include "common/status_macros.h"

namespace remul::server {

absl::Status Stages::BeginBlock() {
  if (express_) return absl::OkStatus();
  const StepMarks earlier = std::exchange(run_.before_block, run_.issued);
  REMUL_RETURN_IF_ERROR(
      device_.Wait(Stream::kUpload, Stream::kCompute, earlier.compute));
  REMUL_RETURN_IF_ERROR(
      device_.Wait(Stream::kUpload, Stream::kDownload, earlier.download));
  return device_.Wait(Stream::kCompute, Stream::kDownload, earlier.download);
}

Stream Stages::Upload() {
  if (express_) return Stream::kExpress;
  uploads_ = true;
  return Stream::kUpload;
}

absl::StatusOr<Stream> Stages::Compute() {
  if (express_) return Stream::kExpress;
  if (uploads_ && marks_.upload == 0) {
    REMUL_ASSIGN_OR_RETURN(marks_.upload, device_.Record(Stream::kUpload));
    REMUL_RETURN_IF_ERROR(
        device_.Wait(Stream::kCompute, Stream::kUpload, marks_.upload));
  }
  return Stream::kCompute;
}

absl::StatusOr<Stream> Stages::Download() {
  if (express_) return Stream::kExpress;
  REMUL_RETURN_IF_ERROR(Compute().status());
  REMUL_ASSIGN_OR_RETURN(marks_.compute, device_.Record(Stream::kCompute));
  REMUL_RETURN_IF_ERROR(
      device_.Wait(Stream::kDownload, Stream::kCompute, marks_.compute));
  downloads_ = true;
  return Stream::kDownload;
}

absl::StatusOr<StepMarks> Stages::Finish() {
  // Every step passes through the compute stream, so whatever a later step
  // reads there has arrived.
  REMUL_ASSIGN_OR_RETURN(const Stream compute, Compute());
  Mark& last = downloads_ ? marks_.download : marks_.compute;
  REMUL_ASSIGN_OR_RETURN(
      last, device_.Record(downloads_ ? Stream::kDownload : compute));
  run_.issued.compute = marks_.compute;
  run_.issued.download = std::max(run_.issued.download, marks_.download);
  return marks_;
}

}  // namespace remul::server
