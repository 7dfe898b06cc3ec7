#ifndef REMUL_PROGRAM_INFO_H_
#define REMUL_PROGRAM_INFO_H_

#include <cstdint>
#include <string>
#include <vector>

#include "remul/dtype.h"

namespace remul {

// Describes a stored program. The fields are those of ProgramInfo in
// proto/remul/v1/program.proto, which explains them.
struct ProgramInfo {
  struct Value {
    std::string name;
    DType dtype;
    // 0 for integers.
    int64_t width = 0;
    // True if it has a row for each sequence.
    bool pooled = false;
  };

  uint64_t signature = 0;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::string fingerprint;
  int64_t bytes = 0;
  int64_t max_length = 0;
};

}  // namespace remul

#endif  // REMUL_PROGRAM_INFO_H_
