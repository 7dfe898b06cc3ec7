#ifndef REMUL_CLIENT_CPP_REQUEST_PROGRAMS_H_
#define REMUL_CLIENT_CPP_REQUEST_PROGRAMS_H_

// The ops that store and run a program; see ops.h.

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/request/request.h"
#include "remul/program_call.h"

namespace remul::internal {

// Adds a PutProgram. `program` lacks its `constants`.
absl::Status AddPutProgram(const v1::Program& program,
                           const std::vector<Operand>& constants,
                           const v1::Store& store,
                           const std::string& fingerprint, Request& request);

// Adds a RunProgram, with all the program's outputs in order.
absl::Status AddRunProgram(ProgramRef& program, const ProgramInputs& inputs,
                           const ProgramOptions& options, Request& request);
// As Call::Sign, for a request of that alone.
void SignRunProgram(ProgramRef& program, const ProgramInputs& inputs,
                    const ProgramOptions& options, Request& request);

// The index of the one that has `name`, or else their number.
size_t IndexOf(const std::vector<ProgramInfo::Value>& values,
               std::string_view name);

absl::StatusOr<std::shared_ptr<ProgramRef>> ReferTo(
    std::shared_ptr<Owner> owner, const v1::ProgramInfo& message);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_REQUEST_PROGRAMS_H_
