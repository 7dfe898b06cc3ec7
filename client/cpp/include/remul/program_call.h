#ifndef REMUL_PROGRAM_CALL_H_
#define REMUL_PROGRAM_CALL_H_

// What goes into a call of a stored program, and what comes out.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "remul/call.h"
#include "remul/operand.h"
#include "remul/program_info.h"

namespace remul {

// By name, in any order, and all with the same number of rows. Floats are
// [rows, width], of the input's own type. Integers are [rows], of i32 or i64.
using ProgramInputs = std::vector<std::pair<std::string, Operand>>;

struct ProgramOptions {
  // The rows of each sequence. Default: they are all one.
  std::vector<int32_t> lengths;
  // Where some of the outputs go, by name. Default: into new arrays.
  std::vector<std::pair<std::string, OutputOptions>> outputs;
  // Unless 0, the generation that the name must hold, else FAILED_PRECONDITION.
  uint64_t if_generation = 0;
  std::optional<int> device;
  absl::Duration timeout = kNoTimeout;
};

struct ProgramResult {
  // Throws std::out_of_range unless the program that ran has such an output.
  OutputResult& operator[](std::string_view name) {
    return outputs.at(IndexOf(name));
  }
  const OutputResult& operator[](std::string_view name) const {
    return outputs.at(IndexOf(name));
  }
  // The number of outputs if there is no such one.
  size_t IndexOf(std::string_view name) const;

  // In the order of `info->outputs`. Each is [rows or sequences, width].
  std::vector<OutputResult> outputs;
  std::shared_ptr<const ProgramInfo> info;
  CallReport report;
};

}  // namespace remul

#endif  // REMUL_PROGRAM_CALL_H_
