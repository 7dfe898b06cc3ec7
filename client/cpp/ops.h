#ifndef REMUL_CLIENT_CPP_OPS_H_
#define REMUL_CLIENT_CPP_OPS_H_

// From the arguments of each call to ops, and from the response to results. A
// new option, kind of op or output belongs here or in products.h; the lanes
// know none of them.

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/request.h"
#include "remul/client.h"

namespace remul::internal {

// "f32[2, 3]".
std::string Describe(const Geometry& geometry);

// Refuses what a string field of the protocol cannot carry.
absl::Status CheckText(const char* field, const std::string& text);

// For the options of one op among those that `call` runs.
template <typename Options>
absl::Status CheckNoCallOptions(const Options& options, const char* call) {
  if (!options.device && options.timeout == kNoTimeout) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "device and timeout hold for the whole request; give them to ", call));
}

void SetDevice(std::optional<int> device, Request& request);

// Where the caller wants an output. Borrows `out`.
struct Target {
  // A new array, unless a later op reads the output.
  Target() = default;
  // From any options that have `out` and `keep`.
  template <typename Options>
  Target(const char* field, const Options& options)
      : field(field),
        out(options.out ? &*options.out : nullptr),
        keep(options.keep) {}

  // Names `out` in errors.
  const char* field = "out";
  const MutableView* out = nullptr;
  bool keep = false;
};

v1::Op& AddOp(Request& request);
// Adds output `number` of the last op, which the caller sees as `result`.
absl::Status AddOutput(int number, const Geometry& result, const Target& target,
                       v1::Output& message, Request& request);

// Each of these adds one op, and its outputs in order. `field` names `source`.
absl::Status AddCopy(const char* field, const Operand& source,
                     const Target& target, Request& request);
absl::Status AddStore(const Operand& source, const PutOptions& options,
                      Request& request);
absl::Status AddTopK(const Operand& source, int k, const TopKOptions& options,
                     Request& request);
absl::Status AddTopK(Request::Source source, int k, const Target& values,
                     const Target& indices, Request& request);

// The rest are for a request that has succeeded. `index` is among its outputs.
RemoteTensor TakeStored(Session& session, Request& request, int index);
absl::Status TakeOutput(Session& session, Request& request, int index,
                        OutputResult& result);
CallReport ReportOf(Request& request);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_OPS_H_
