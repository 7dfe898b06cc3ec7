#include "client/cpp/cluster/names.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/request/ops.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

// Runs `ask(session)` for each daemon. It is OK if one succeeds and the others
// are lost or lack the name. If all are lost, it tries one that has taken their
// place.
absl::Status AskEach(Cluster& cluster, Deadline deadline,
                     absl::FunctionRef<absl::Status(Session&)> ask) {
  REMUL_RETURN_IF_ERROR(cluster.process().Check());
  const Daemons daemons = cluster.Healthy();
  absl::Status best = absl::UnavailableError("");
  for (Daemon* daemon : daemons) {
    absl::Status status = ask(*daemon);
    if (!status.ok() && !absl::IsUnavailable(status) &&
        !absl::IsNotFound(status))
      return status;
    if (status.ok() || absl::IsUnavailable(best)) best = std::move(status);
  }
  Daemon* const other = absl::IsUnavailable(best)
                            ? cluster.Replace(*daemons[0], {}, deadline)
                            : nullptr;
  return other != nullptr ? ask(*other) : best;
}

// Sorts by name, and leaves one of those that are the same tensor: a preloaded
// name, or one generation that was seen through two addresses.
void DropRepeats(TensorRefs& tensors) {
  const auto key = [](const std::shared_ptr<TensorRef>& tensor) {
    return std::tuple<const std::string&, uint64_t>(
        tensor->name(), tensor->preloaded() ? 0 : tensor->version().generation);
  };
  std::ranges::sort(tensors, {}, key);
  tensors.erase(std::ranges::unique(tensors, {}, key).begin(), tensors.end());
}

}  // namespace

absl::Status ListTensors(Session& session, const std::string& prefix,
                         Deadline deadline, TensorRefs& tensors) {
  std::string token;
  do {
    MessageCall list(deadline);
    list.message.mutable_list_tensors()->set_prefix(prefix);
    list.message.mutable_list_tensors()->set_page_token(token);
    REMUL_RETURN_IF_ERROR(session.Run(list));
    for (const v1::TensorInfo& info : list.response.list_tensors().tensors()) {
      REMUL_ASSIGN_OR_RETURN(tensors.emplace_back(), session.Refer(info));
    }
    token = list.response.list_tensors().next_page_token();
  } while (!token.empty());
  return absl::OkStatus();
}

absl::StatusOr<TensorRefs> ListTensors(Cluster& cluster,
                                       const std::string& prefix,
                                       Deadline deadline) {
  REMUL_RETURN_IF_ERROR(CheckText("prefix", prefix));
  TensorRefs tensors;
  REMUL_RETURN_IF_ERROR(AskEach(cluster, deadline, [&](Session& session) {
    return ListTensors(session, prefix, deadline, tensors);
  }));
  DropRepeats(tensors);
  return tensors;
}

absl::StatusOr<TensorRefs> FindCopies(Cluster& cluster, const std::string& name,
                                      Deadline deadline) {
  TensorRefs copies;
  REMUL_RETURN_IF_ERROR(AskEach(cluster, deadline, [&](Session& session) {
    const auto found = session.Find(name, /*hold=*/false, deadline);
    if (found.ok()) copies.push_back(*found);
    return found.status();
  }));
  DropRepeats(copies);
  return copies;
}

absl::StatusOr<std::shared_ptr<TensorRef>> FindName(Cluster& cluster,
                                                    const std::string& name,
                                                    Deadline deadline) {
  REMUL_ASSIGN_OR_RETURN(const TensorRefs copies,
                         FindCopies(cluster, name, deadline));
  if (copies.size() == 1) return copies[0];
  return absl::FailedPreconditionError(absl::StrCat(
      "\"", name, "\" holds one tensor on ",
      Daemon::Of(*copies[0]).endpoint().ToString(), " and another on ",
      Daemon::Of(*copies[1]).endpoint().ToString(),
      "; store it again or delete it"));
}

absl::Status Delete(const TensorRef& tensor, uint64_t generation,
                    Deadline deadline) {
  MessageCall call(deadline);
  v1::StoredTensor& key =
      *call.message.mutable_delete_tensor()->mutable_tensor();
  tensor.Identify(key);
  key.set_if_generation(generation);
  return Daemon::Of(tensor).Run(call);
}

absl::Status DeleteName(Cluster& cluster, const std::string& name,
                        Deadline deadline) {
  REMUL_RETURN_IF_ERROR(CheckText("name", name));
  return AskEach(cluster, deadline, [&](Session& session) {
    MessageCall call(deadline);
    call.message.mutable_delete_tensor()->mutable_tensor()->set_name(name);
    return session.Run(call);
  });
}

}  // namespace remul::internal
