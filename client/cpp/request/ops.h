#ifndef REMUL_CLIENT_CPP_REQUEST_OPS_H_
#define REMUL_CLIENT_CPP_REQUEST_OPS_H_

// From the arguments of each call to ops. A new option or kind of op belongs
// here or in a file beside it; the lanes know none of them.

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/request/request.h"
#include "remul/matmul.h"
#include "remul/top_k.h"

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
// Fills `store` from the options of those names.
absl::Status SetStore(const std::string& name, absl::Duration ttl,
                      std::optional<uint64_t> if_generation, bool durable,
                      v1::Store& store);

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
absl::Status AddTopK(const Operand& source, int k, const TopKOptions& options,
                     Request& request);
absl::Status AddTopK(Request::Source source, int k, const Target& values,
                     const Target& indices, Request& request);

// Adds a Gemm, with Copy ops before it for `save` and a TopK after it for
// `top_k`.
absl::Status AddMatmul(const Operand& a, const Operand& b,
                       const MatmulOptions& options, Request& request);
// As Call::Sign, for a request of that alone.
void SignMatmul(const Operand& a, const Operand& b,
                const MatmulOptions& options, Request& request);

// Adds one op, with an output for each gradient that is wanted.
absl::Status AddBackward(const Operand& a, const Operand& b,
                         const Operand& grad, const BackwardOptions& options,
                         Request& request);

// These two are for a request that has succeeded. See OutputResult::warning.
std::string WarningOf(const Request::Output& output);
CallReport ReportOf(Request& request);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_REQUEST_OPS_H_
