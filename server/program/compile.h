#ifndef REMUL_SERVER_PROGRAM_COMPILE_H_
#define REMUL_SERVER_PROGRAM_COMPILE_H_

#include "absl/status/statusor.h"
#include "server/backend/device.h"
#include "server/program/graph.h"
#include "server/program/program.h"

namespace remul::server {

// What a graph was written as.
enum class Origin : uint8_t {
  // A stored program. Its constants are packed once, so products of one value
  // are joined; and a product of halves may be rounded before its activation.
  kProgram,
  // A request's chain of products, each of which is rounded exactly once.
  kChain,
};

// Checks a graph as CheckGraph does, fuses its nodes and plans its memory.
absl::StatusOr<Program> Compile(Graph graph, Origin origin,
                                const DeviceTraits& traits);

}  // namespace remul::server

#endif  // REMUL_SERVER_PROGRAM_COMPILE_H_
