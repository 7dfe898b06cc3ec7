#ifndef REMUL_SERVER_EXECUTOR_STAGES_H_
#define REMUL_SERVER_EXECUTOR_STAGES_H_

#include "absl/status/statusor.h"
#include "server/backend/device.h"

namespace remul::server {

// Which streams a job runs on.
enum class Track : uint8_t {
  // One stream and shared scratch, so that a small job costs few calls.
  kExpress,
  // Three streams, so that copies and products overlap.
  kBulk,
};
inline constexpr int kTracks = 2;

// Where a step's stages end. A stage that it does not have is 0.
struct StepMarks {
  Mark upload = 0;
  Mark compute = 0;
  Mark download = 0;
};

// Where a run's steps so far end, and those before its present block.
struct RunMarks {
  StepMarks issued;
  StepMarks before_block;
};

// Hands out the streams for one step's stages, which must be asked for in
// order, and makes each stage wait for the one before.
class Stages {
 public:
  Stages(Device& device, Track track, RunMarks& run)
      : device_(device), express_(track == Track::kExpress), run_(run) {}

  // Makes this step the first of a block, which may then write to any scratch
  // but that of the block before it. A second call frees that too.
  absl::Status BeginBlock();

  Stream Upload();
  absl::StatusOr<Stream> Compute();
  absl::StatusOr<Stream> Download();

  // Marks the end of all that was queued. An error means the device is lost.
  absl::StatusOr<StepMarks> Finish();

 private:
  Device& device_;
  const bool express_;
  RunMarks& run_;
  bool uploads_ = false;
  bool downloads_ = false;
  StepMarks marks_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_STAGES_H_
