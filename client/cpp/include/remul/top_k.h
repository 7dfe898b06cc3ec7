#ifndef REMUL_TOP_K_H_
#define REMUL_TOP_K_H_

#include <optional>

#include "absl/time/time.h"
#include "remul/call.h"

namespace remul {

struct TopKOptions {
  OutputOptions values;
  OutputOptions indices;
  // The index of the device to use. Default: the server chooses.
  std::optional<int> device;
  absl::Duration timeout = kNoTimeout;
};

struct TopKResult {
  // [..., k], of the source's type.
  OutputResult values;
  // [..., k], of i64.
  OutputResult indices;
  CallReport report;
};

}  // namespace remul

#endif  // REMUL_TOP_K_H_
