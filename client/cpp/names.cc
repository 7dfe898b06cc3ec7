#include "client/cpp/names.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/ops.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

// Runs `ask(session)` for each daemon, and stops at any other error than a lost
// daemon. If all are lost, it tries one that has taken their place.
absl::Status AskEach(Fleet& fleet, Deadline deadline,
                     absl::FunctionRef<absl::Status(Session&)> ask) {
  const std::vector<Session*> sessions = fleet.Healthy();
  absl::Status lost;
  bool answered = false;
  for (Session* session : sessions) {
    absl::Status status = ask(*session);
    answered |= status.ok();
    if (!status.ok() && !absl::IsUnavailable(status)) return status;
    lost.Update(status);
  }
  if (answered) return absl::OkStatus();
  Session* other = fleet.Replace(*sessions[0], {}, deadline);
  return other != nullptr ? ask(*other) : lost;
}

// Sorts by name, and leaves one of those that are the same tensor: a preloaded
// name, or one generation that was seen through two addresses.
void DropRepeats(StoredList& tensors) {
  const auto key = [](const std::shared_ptr<Stored>& tensor) {
    return std::tuple<const std::string&, uint64_t>(
        tensor->name(), tensor->preloaded() ? 0 : tensor->version().generation);
  };
  std::ranges::sort(tensors, {}, key);
  tensors.erase(std::ranges::unique(tensors, {}, key).begin(), tensors.end());
}

}  // namespace

absl::Status ListNames(
    Session& session, const std::string& prefix, Deadline deadline,
    absl::FunctionRef<absl::Status(const v1::TensorInfo&)> visit) {
  std::string token;
  const auto encode = [&](Request& request) {
    v1::ListTensorsRequest& list = *request.message().mutable_list_tensors();
    list.set_prefix(prefix);
    list.set_page_token(token);
    return absl::OkStatus();
  };
  const auto decode = [&](Session&, Request& request) -> absl::Status {
    const v1::ListTensorsResponse& page = request.response().list_tensors();
    token = page.next_page_token();
    for (const v1::TensorInfo& info : page.tensors())
      REMUL_RETURN_IF_ERROR(visit(info));
    return absl::OkStatus();
  };
  do {
    REMUL_RETURN_IF_ERROR(session.Call(deadline, encode, decode));
  } while (!token.empty());
  return absl::OkStatus();
}

absl::StatusOr<StoredList> ListNames(Fleet& fleet, const std::string& prefix,
                                     Deadline deadline) {
  REMUL_RETURN_IF_ERROR(CheckText("prefix", prefix));
  StoredList tensors;
  const auto ask = [&](Session& session) {
    return ListNames(session, prefix, deadline,
                     [&](const v1::TensorInfo& info) -> absl::Status {
                       REMUL_ASSIGN_OR_RETURN(std::shared_ptr<Stored> tensor,
                                              Stored::Create(session, info));
                       tensors.push_back(std::move(tensor));
                       return absl::OkStatus();
                     });
  };
  REMUL_RETURN_IF_ERROR(AskEach(fleet, deadline, ask));
  DropRepeats(tensors);
  return tensors;
}

absl::StatusOr<StoredList> FindCopies(Fleet& fleet, const std::string& name,
                                      Deadline deadline) {
  StoredList copies;
  absl::Status absent;
  const auto ask = [&](Session& session) {
    auto found = Stored::Find(session, name, /*hold=*/false, deadline);
    if (found.ok()) copies.push_back(*found);
    if (!absl::IsNotFound(found.status())) return found.status();
    absent = found.status();
    return absl::OkStatus();
  };
  REMUL_RETURN_IF_ERROR(AskEach(fleet, deadline, ask));
  if (copies.empty()) return absent;
  DropRepeats(copies);
  return copies;
}

absl::StatusOr<std::shared_ptr<Stored>> FindName(Fleet& fleet,
                                                 const std::string& name,
                                                 Deadline deadline) {
  REMUL_ASSIGN_OR_RETURN(const StoredList copies,
                         FindCopies(fleet, name, deadline));
  if (copies.size() == 1) return copies[0];
  return absl::FailedPreconditionError(absl::StrCat(
      "\"", name, "\" holds one tensor on ",
      copies[0]->session().endpoint().ToString(), " and another on ",
      copies[1]->session().endpoint().ToString(),
      "; store it again or delete it"));
}

absl::Status DeleteName(Session& session, const std::string& name,
                        uint64_t generation, Deadline deadline) {
  return session.Call(
      deadline,
      [&](Request& request) {
        v1::StoredTensor& key =
            *request.message().mutable_delete_tensor()->mutable_tensor();
        key.set_name(name);
        key.set_if_generation(generation);
        return absl::OkStatus();
      },
      [](Session&, Request&) { return absl::OkStatus(); });
}

absl::Status DeleteName(Fleet& fleet, const std::string& name,
                        Deadline deadline) {
  REMUL_RETURN_IF_ERROR(CheckText("name", name));
  if (Session* session = fleet.only())
    return DeleteName(*session, name, 0, deadline);
  REMUL_ASSIGN_OR_RETURN(const StoredList copies,
                         FindCopies(fleet, name, deadline));
  absl::Status status;
  for (const std::shared_ptr<Stored>& copy : copies)
    status.Update(DeleteName(copy->session(), name, 0, deadline));
  return status;
}

}  // namespace remul::internal
