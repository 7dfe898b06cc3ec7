#ifndef REMUL_CLIENT_CPP_CLUSTER_NAMES_H_
#define REMUL_CLIENT_CPP_CLUSTER_NAMES_H_

// Named tensors, on whichever of a client's daemons they are. Daemons that
// cannot be reached are passed over, unless all are.

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/cluster/cluster.h"

namespace remul::internal {

using TensorRefs = std::vector<std::shared_ptr<TensorRef>>;

// The tensors of one daemon whose names begin with `prefix`.
absl::Status ListTensors(Session& session, const std::string& prefix,
                         Deadline deadline, TensorRefs& tensors);
// Those of all the daemons, in order, with a preloaded one only once.
absl::StatusOr<TensorRefs> ListTensors(Cluster& cluster,
                                       const std::string& prefix,
                                       Deadline deadline);

// What `name` holds on each daemon that has it, or else NOT_FOUND.
absl::StatusOr<TensorRefs> FindCopies(Cluster& cluster, const std::string& name,
                                      Deadline deadline);
// The same, but FAILED_PRECONDITION if clients have stored it on several.
absl::StatusOr<std::shared_ptr<TensorRef>> FindName(Cluster& cluster,
                                                    const std::string& name,
                                                    Deadline deadline);

// Drops the name or the handle of `tensor`. Unless `generation` is 0, the name
// must hold that.
absl::Status Delete(const TensorRef& tensor, uint64_t generation,
                    Deadline deadline);
absl::Status DeleteName(Cluster& cluster, const std::string& name,
                        Deadline deadline);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_CLUSTER_NAMES_H_
