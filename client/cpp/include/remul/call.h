#ifndef REMUL_CALL_H_
#define REMUL_CALL_H_

// The options and results that all ops share.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "remul/array.h"
#include "remul/remote_tensor.h"
#include "remul/view.h"

namespace remul {

// What holds for a whole request.
struct CallOptions {
  // The index of the device to use. Default: the server chooses.
  std::optional<int> device;
  absl::Duration timeout = kNoTimeout;
};

// Where one output goes. Default: into a new array.
struct OutputOptions {
  // Receives it, and has exactly its type and shape. It may overlap any input.
  std::optional<MutableView> out;
  // Keeps it on the server. It is then fetched only if `out` is given too.
  bool keep = false;
};

// What became of one output.
struct OutputResult {
  // In private memory. Holds no elements if `out` or `keep` was given.
  Array array;
  // Set if `keep` was given.
  std::optional<RemoteTensor> kept;
  // For a product or a gradient, an opaque token for the algorithm that
  // computed it. A later call may give it as its `algorithm`.
  std::string algorithm;
  // Empty unless the values give reason to doubt the result: the top k of an
  // f16 product has infinite scores. A process's first goes to standard error
  // too.
  std::string warning;
};

// How the server ran a request.
struct CallReport {
  int device = 0;
  // From admission until it began.
  int64_t queue_ns = 0;
  // From then until it ended. Copying and computing overlap within this time.
  int64_t run_ns = 0;
  // 0 for a small request, whose copies count as computing.
  int64_t copy_ns = 0;
  int64_t compute_ns = 0;
  // How many requests ran as one, this one included.
  int merged = 0;
  // Each name that it read, and the generation that the name held.
  std::vector<std::pair<std::string, uint64_t>> generations;
  // Names the request in the server's log.
  uint64_t request_id = 0;
};

}  // namespace remul

#endif  // REMUL_CALL_H_
