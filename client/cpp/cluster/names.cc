#include "client/cpp/cluster/names.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/request/indexes.h"
#include "client/cpp/request/ops.h"
#include "client/cpp/request/programs.h"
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

// Sorts by name, and leaves one of those that are the same: a preloaded name,
// or one generation that was seen through two addresses.
void DropRepeats(StoredRefs& found) {
  const auto key = [](const std::shared_ptr<StoredRef>& stored) {
    return std::tuple<const std::string&, uint64_t>(
        stored->name(), stored->preloaded() ? 0 : stored->generation());
  };
  std::ranges::sort(found, {}, key);
  found.erase(std::ranges::unique(found, {}, key).begin(), found.end());
}

absl::StatusOr<std::shared_ptr<IndexRef>> FindIndex(Session& session,
                                                    const std::string& name,
                                                    Deadline deadline) {
  REMUL_RETURN_IF_ERROR(CheckText("name", name));
  MessageCall stat(deadline);
  stat.message.mutable_stat_index()->set_name(name);
  REMUL_RETURN_IF_ERROR(session.Run(stat));
  return ReferTo(session.shared_from_this(),
                 stat.response.stat_index().index());
}

// What `name` holds on each daemon that has it, or else NOT_FOUND.
absl::StatusOr<StoredRefs> FindCopies(Cluster& cluster, NameKind kind,
                                      const std::string& name,
                                      Deadline deadline) {
  StoredRefs copies;
  const auto keep = [&](const auto& found) {
    if (found.ok()) copies.push_back(*found);
    return found.status();
  };
  REMUL_RETURN_IF_ERROR(AskEach(cluster, deadline, [&](Session& session) {
    if (kind == NameKind::kIndex)
      return keep(FindIndex(session, name, deadline));
    return kind == NameKind::kTensor
               ? keep(session.Find(name, /*hold=*/false, deadline))
               : keep(session.FindProgram(name, deadline));
  }));
  DropRepeats(copies);
  return copies;
}

}  // namespace

absl::Status ListNames(Session& session, NameKind kind,
                       const std::string& prefix, Deadline deadline,
                       StoredRefs& found) {
  std::string token;
  const auto ask = [&](auto* message) {
    message->set_prefix(prefix);
    message->set_page_token(token);
  };
  do {
    MessageCall list(deadline);
    kind == NameKind::kTensor  ? ask(list.message.mutable_list_tensors())
    : kind == NameKind::kIndex ? ask(list.message.mutable_list_indexes())
                               : ask(list.message.mutable_list_programs());
    REMUL_RETURN_IF_ERROR(session.Run(list));
    const v1::ListTensorsResponse& tensors = list.response.list_tensors();
    const v1::ListProgramsResponse& programs = list.response.list_programs();
    const v1::ListIndexesResponse& indexes = list.response.list_indexes();
    for (const v1::TensorInfo& info : tensors.tensors()) {
      REMUL_ASSIGN_OR_RETURN(found.emplace_back(), session.Refer(info));
    }
    for (const v1::ProgramInfo& info : programs.programs()) {
      REMUL_ASSIGN_OR_RETURN(found.emplace_back(),
                             ReferTo(session.shared_from_this(), info));
    }
    for (const v1::IndexInfo& info : indexes.indexes())
      found.push_back(ReferTo(session.shared_from_this(), info));
    token = kind == NameKind::kTensor  ? tensors.next_page_token()
            : kind == NameKind::kIndex ? indexes.next_page_token()
                                       : programs.next_page_token();
  } while (!token.empty());
  return absl::OkStatus();
}

absl::StatusOr<StoredRefs> ListNames(Cluster& cluster, NameKind kind,
                                     const std::string& prefix,
                                     Deadline deadline) {
  REMUL_RETURN_IF_ERROR(CheckText("prefix", prefix));
  StoredRefs found;
  REMUL_RETURN_IF_ERROR(AskEach(cluster, deadline, [&](Session& session) {
    return ListNames(session, kind, prefix, deadline, found);
  }));
  DropRepeats(found);
  return found;
}

absl::StatusOr<std::shared_ptr<StoredRef>> FindName(Cluster& cluster,
                                                    NameKind kind,
                                                    const std::string& name,
                                                    Deadline deadline) {
  REMUL_ASSIGN_OR_RETURN(const StoredRefs copies,
                         FindCopies(cluster, kind, name, deadline));
  if (copies.size() == 1) return copies[0];
  return absl::FailedPreconditionError(absl::StrCat(
      "\"", name, "\" holds one ",
      kind == NameKind::kTensor  ? "tensor"
      : kind == NameKind::kIndex ? "index"
                                 : "program",
      " on ", Daemon::Of(*copies[0]).endpoint().ToString(), " and another on ",
      Daemon::Of(*copies[1]).endpoint().ToString(),
      "; store it again or delete it"));
}

absl::Status ReplaceName(
    Cluster& cluster, NameKind kind, const std::string& name, Deadline deadline,
    absl::FunctionRef<absl::Status(const StoredRef*)> store) {
  if (name.empty() || cluster.only() != nullptr) return store(nullptr);
  const absl::StatusOr<StoredRefs> copies =
      FindCopies(cluster, kind, name, deadline);
  if (!copies.ok())
    return absl::IsNotFound(copies.status()) ? store(nullptr) : copies.status();
  REMUL_RETURN_IF_ERROR(store(copies->front().get()));
  // If one of these stays, FindName says so.
  for (size_t i = 1; i < copies->size(); ++i)
    Delete(*(*copies)[i], (*copies)[i]->generation(), deadline).IgnoreError();
  return absl::OkStatus();
}

absl::Status Delete(const StoredRef& stored, uint64_t generation,
                    Deadline deadline) {
  MessageCall call(deadline);
  v1::StoredTensor& key =
      *call.message.mutable_delete_tensor()->mutable_tensor();
  stored.Identify(key);
  key.set_if_generation(generation);
  return Daemon::Of(stored).Run(call);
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
