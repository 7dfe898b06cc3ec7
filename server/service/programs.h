#ifndef REMUL_SERVER_SERVICE_PROGRAMS_H_
#define REMUL_SERVER_SERVICE_PROGRAMS_H_

#include "absl/status/statusor.h"
#include "remul/v1/program.pb.h"
#include "server/job/task.h"
#include "server/program/graph.h"
#include "server/store/name_table.h"

namespace remul::server {

// Fills in `info`, for an entry that holds a program.
void Describe(const NameEntry& entry, v1::ProgramInfo& info);

// For StoredProgram::signature.
uint64_t SignatureOf(const Program& program);

// A view as a graph's constant.
Constant AsConstant(const View& view);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_PROGRAMS_H_
