#ifndef REMUL_CLIENT_CPP_GRAPH_H_
#define REMUL_CLIENT_CPP_GRAPH_H_

#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "remul/program.h"
#include "remul/v1/program.pb.h"

namespace remul::internal {

// What lies behind a Program and its values.
struct Graph : std::enable_shared_from_this<Graph> {
  static Graph& Of(const ProgramValue& value) { return *value.graph_; }

  // Adds a node, which `fill(node)` describes.
  template <typename Fill>
  ProgramValue Add(const Fill& fill) {
    fill(*message.add_nodes());
    return {shared_from_this(), message.nodes_size() - 1};
  }
  // The indices by which a node refers to these.
  int IndexOf(const ProgramValue& value);
  int IndexOf(const Operand& constant);

  // It lacks its constants.
  v1::Program message;
  std::vector<Operand> constants;
  // The first mistake that the server could not notice.
  absl::Status status;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_GRAPH_H_
