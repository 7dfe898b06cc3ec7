#ifndef REMUL_CLIENT_CPP_OPS_H_
#define REMUL_CLIENT_CPP_OPS_H_

// From the arguments of each call to ops, and from the response to results. A
// new option, kind of op or output belongs here; the lanes know none of them.

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/request.h"
#include "remul/client.h"

namespace remul::internal {

// Refuses what a string field of the protocol cannot carry.
absl::Status CheckText(const char* field, const std::string& text);

void SetDevice(std::optional<int> device, Request& request);

// Each adds one op with one output.
absl::Status AddMatmul(const Operand& a, const Operand& b,
                       const MatmulOptions& options, Request& request);
absl::Status AddStore(const Operand& source, const PutOptions& options,
                      Request& request);
// Into `out`, or if that is null into a new array.
absl::Status AddFetch(const RemoteTensor& source, const MutableView* out,
                      Request& request);

// The rest are for a request that has succeeded.
absl::StatusOr<RemoteTensor> TakeStored(Session& session, Request& request,
                                        const Request::Output& output);
// Leaves the report empty.
absl::StatusOr<MatmulResult> TakeProduct(Session& session, Request& request,
                                         Request::Output& output);
CallReport ReportOf(Request& request);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_OPS_H_
