#ifndef REMUL_SERVER_SERVICE_DECODE_GRAPH_H_
#define REMUL_SERVER_SERVICE_DECODE_GRAPH_H_

#include "absl/status/statusor.h"
#include "remul/v1/program.pb.h"
#include "server/program/graph.h"

namespace remul::server {

// The nodes and outputs of a program, unchecked, and without its constants. An
// error's message starts with a field of `message`.
absl::StatusOr<Graph> DecodeGraph(const v1::Program& message);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_DECODE_GRAPH_H_
