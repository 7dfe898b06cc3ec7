#ifndef REMUL_SERVER_SERVICE_CHAIN_H_
#define REMUL_SERVER_SERVICE_CHAIN_H_

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "server/job/job_builder.h"
#include "server/program/program.h"
#include "server/service/checked_op.h"
#include "server/service/response_writer.h"

namespace remul::server {

// A request whose products send a few rows through stored matrices, one after
// another. It runs as a program, so that it merges with others like it.
struct Chain {
  std::shared_ptr<const Program> program;
  int64_t rows;
  // By their indices in the program.
  std::vector<View> constants;
  absl::InlinedVector<View, 2> inputs;
  // The ops whose results the program's outputs are.
  std::vector<int> outputs;
};

// Gives the chain that `ops` are, if they are one, and then marks their
// intermediate results as needing no memory.
std::optional<Chain> FuseChain(std::span<CheckedOp> ops, const Store& store);

// LowerOps, for such ops.
absl::Status LowerChain(const Chain& chain, std::span<const CheckedOp> ops,
                        ResponseWriter& response, JobBuilder& builder);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_CHAIN_H_
