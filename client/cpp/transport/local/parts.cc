#include "client/cpp/transport/local/parts.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cpp/base/backoff.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

// What a packet leaves for ops, beside a report and the other fields.
constexpr size_t kRoom = kMaxFrameBytes - 256;

// The names in a response come from the request, and this bounds the rest. An
// output that is stored, or is empty and so comes inline, has its shape there.
size_t ResponseBytes(const Request::Output& output) {
  return output.keep || output.geometry.elements() == 0 ? 256 : 32;
}

// The first op of each part, and then the number of ops.
absl::StatusOr<std::vector<int>> Cut(Request& request) {
  const auto& ops = request.message().execute().ops();
  std::vector<size_t> bytes;
  for (const v1::Op& op : ops) bytes.push_back(op.ByteSizeLong() + 4);
  for (const Request::Output& output : request.outputs())
    bytes[output.op] += ResponseBytes(output);
  // For each op, the last that reads it, or else itself.
  std::vector<int> readers(ops.size());
  std::iota(readers.begin(), readers.end(), 0);
  for (const auto& [reader, link] : request.links())
    readers[link->op()] = reader;

  std::vector<int> starts = {0};
  size_t used = 0;
  for (int begin = 0, end = 0; begin < ops.size(); begin = end) {
    size_t chain = 0;
    for (int last = begin; end <= last; ++end) {
      last = std::max(last, readers[end]);
      chain += bytes[end];
    }
    if (chain > kRoom) {
      return absl::ResourceExhaustedError(
          absl::StrCat("a chain of ", end - begin,
                       " ops is too long for the socket; connect with an "
                       "address too, or shorten it"));
    }
    used += chain;
    if (used <= kRoom) continue;
    starts.push_back(begin);
    used = chain;
  }
  starts.push_back(ops.size());
  return starts;
}

}  // namespace

bool FitsPacket(Request& request) {
  size_t bytes = request.message().ByteSizeLong();
  for (const Request::Output& output : request.outputs())
    bytes += ResponseBytes(output);
  return bytes <= kRoom;
}

absl::Status CallInParts(LocalConnection& connection, Request& request,
                         bool retry) {
  if (!request.message().has_execute())
    return absl::InvalidArgumentError("a name or prefix is over 64 KiB long");
  REMUL_ASSIGN_OR_RETURN(const std::vector<int> starts, Cut(request));
  // The session then tries again with snapshots, so that all see one
  // generation.
  if (!request.followers().empty() && !request.has_snapshots())
    return absl::FailedPreconditionError("parts cannot follow names");
  for (const auto& [reader, link] : request.links())
    link->set_op(link->op() - *(std::ranges::upper_bound(starts, reader) - 1));
  const v1::ExecuteRequest& whole = request.message().execute();
  v1::ExecuteResponse& joined = *request.response().mutable_execute();
  absl::Status status;
  for (size_t i = 1; i < starts.size() && status.ok(); ++i) {
    Exchange part(request.deadline());
    v1::ExecuteRequest& some = *part.message().mutable_execute();
    some.mutable_ops()->Add(whole.ops().begin() + starts[i - 1],
                            whole.ops().begin() + starts[i]);
    if (whole.has_device()) some.set_device(whole.device());
    status = CallWithRetries(retry, part.deadline(),
                             [&] { return connection.Call(part); });
    if (i == 1 || part.outcome() != CallOutcome::kNotStarted)
      request.set_outcome(part.outcome());
    joined.MergeFrom(part.response().execute());
    if (!status.ok() && i > 1)
      status = Within(absl::StrCat("counting from op ", starts[i - 1]), status);
  }
  // After a failure nobody will come for what was kept.
  for (const Request::Output& output : request.outputs()) {
    const std::string& handle = request.ResultOf(output).stored().handle();
    if (!status.ok() && !handle.empty()) connection.Notify(Deletion(handle));
  }
  return status;
}

}  // namespace remul::internal
