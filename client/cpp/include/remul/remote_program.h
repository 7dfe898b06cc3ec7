#ifndef REMUL_REMOTE_PROGRAM_H_
#define REMUL_REMOTE_PROGRAM_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "remul/program_info.h"
#include "remul/remote_tensor.h"

namespace remul {

namespace internal {
class ProgramRef;
}  // namespace internal

// A program on the server. It follows its name: each call runs what the name
// holds then. Any client of the same server may run it. Cheap to copy, and
// thread-safe.
class RemoteProgram {
 public:
  explicit RemoteProgram(std::shared_ptr<internal::ProgramRef> program)
      : program_(std::move(program)) {}

  const std::string& name() const;
  // As of the last call.
  uint64_t generation() const;
  // As of when it was stored or found, or a call met other inputs or outputs.
  ProgramInfo info() const;

  // Drops the name, through the client that made this.
  absl::Status Delete(absl::Duration timeout = kNoTimeout) const;

 private:
  friend class Client;

  std::shared_ptr<internal::ProgramRef> program_;
};

}  // namespace remul

#endif  // REMUL_REMOTE_PROGRAM_H_
