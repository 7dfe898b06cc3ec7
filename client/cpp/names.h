#ifndef REMUL_CLIENT_CPP_NAMES_H_
#define REMUL_CLIENT_CPP_NAMES_H_

// Named tensors, on whichever of a client's daemons they are. Daemons that
// cannot be reached are passed over, unless all are.

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/fleet.h"

namespace remul::internal {

using StoredList = std::vector<std::shared_ptr<Stored>>;

// Shows `visit` each name of one daemon that begins with `prefix`.
absl::Status ListNames(
    Session& session, const std::string& prefix, Deadline deadline,
    absl::FunctionRef<absl::Status(const v1::TensorInfo&)> visit);
// Those of all the daemons, in order, with a preloaded one only once.
absl::StatusOr<StoredList> ListNames(Fleet& fleet, const std::string& prefix,
                                     Deadline deadline);

// What `name` holds on each daemon that has it, or else NOT_FOUND.
absl::StatusOr<StoredList> FindCopies(Fleet& fleet, const std::string& name,
                                      Deadline deadline);
// The same, but FAILED_PRECONDITION if clients have stored it on several.
absl::StatusOr<std::shared_ptr<Stored>> FindName(Fleet& fleet,
                                                 const std::string& name,
                                                 Deadline deadline);

// Unless `generation` is 0, the name must hold that.
absl::Status DeleteName(Session& session, const std::string& name,
                        uint64_t generation, Deadline deadline);
absl::Status DeleteName(Fleet& fleet, const std::string& name,
                        Deadline deadline);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_NAMES_H_
