#ifndef REMUL_SERVER_STORE_STORED_PROGRAM_H_
#define REMUL_SERVER_STORE_STORED_PROGRAM_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "server/program/program.h"
#include "server/store/budget.h"
#include "server/store/stored_tensor.h"

namespace remul::server {

// A program and its constants. It never changes once it has a name.
struct StoredProgram {
  std::shared_ptr<const Program> program;
  // Those of Program::stored, and then those of Program::packed.
  std::vector<std::shared_ptr<StoredTensor>> tensors;
  // A hash of its inputs and outputs, which is not 0.
  uint64_t signature = 0;
  std::string fingerprint;
  // Its instructions count against --max-tensors, which so bounds their memory.
  Budget::Reservation counted;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_STORED_PROGRAM_H_
