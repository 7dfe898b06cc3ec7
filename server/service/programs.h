#ifndef REMUL_SERVER_SERVICE_PROGRAMS_H_
#define REMUL_SERVER_SERVICE_PROGRAMS_H_

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "remul/v1/program.pb.h"
#include "server/job/task.h"
#include "server/program/graph.h"
#include "server/service/checked_op.h"
#include "server/store/store.h"

namespace remul::server {

// Fills in `info`, for an entry that holds a program.
void Describe(const NameEntry& entry, v1::ProgramInfo& info);

// A program with the tensors that it shares with `constants`, and packed ones
// that have no memory yet. An error's message starts with "constants".
absl::StatusOr<std::shared_ptr<StoredProgram>> NewStoredProgram(
    Program program, std::span<const View> constants, const Store& store);

// What it counts as against --max-tensors.
inline int64_t CountOf(const Program& program) {
  return 1 + std::ssize(program.instructions);
}

// For Swap::definition: the op's remul.v1.PutProgram, without `store`. A
// constant has only its layout, and the name and generation that it came from,
// if any.
std::string DefinitionOf(const CheckedOp& put, const Decoder& decoder);

// A view as a graph's constant.
Constant AsConstant(const View& view);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_PROGRAMS_H_
