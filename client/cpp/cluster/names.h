#ifndef REMUL_CLIENT_CPP_CLUSTER_NAMES_H_
#define REMUL_CLIENT_CPP_CLUSTER_NAMES_H_

// Names, on whichever of a client's daemons they are.
// Daemons that cannot be reached are passed over, unless all are.

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/cluster/cluster.h"

namespace remul::internal {

// Which a name is to hold. The references below are of that class.
enum class NameKind : uint8_t { kTensor, kProgram, kIndex };

using StoredRefs = std::vector<std::shared_ptr<StoredRef>>;

// Adds to `found` those of one daemon that begin with `prefix`.
absl::Status ListNames(Session& session, NameKind kind,
                       const std::string& prefix, Deadline deadline,
                       StoredRefs& found);
// Those of all the daemons, in order, with a preloaded one only once.
absl::StatusOr<StoredRefs> ListNames(Cluster& cluster, NameKind kind,
                                     const std::string& prefix,
                                     Deadline deadline);

// FAILED_PRECONDITION if clients have stored `name` on several daemons.
absl::StatusOr<std::shared_ptr<StoredRef>> FindName(Cluster& cluster,
                                                    NameKind kind,
                                                    const std::string& name,
                                                    Deadline deadline);

// Has `store(old)` store under `name`, beside `old` unless that is null, and
// then deletes the name on any other daemon.
absl::Status ReplaceName(
    Cluster& cluster, NameKind kind, const std::string& name, Deadline deadline,
    absl::FunctionRef<absl::Status(const StoredRef*)> store);

// Drops the name or the handle of `stored`. Unless `generation` is 0, the name
// must hold that.
absl::Status Delete(const StoredRef& stored, uint64_t generation,
                    Deadline deadline);
absl::Status DeleteName(Cluster& cluster, const std::string& name,
                        Deadline deadline);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_CLUSTER_NAMES_H_
