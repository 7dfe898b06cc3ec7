#ifndef REMUL_CLIENT_CPP_CHAIN_OPS_H_
#define REMUL_CLIENT_CPP_CHAIN_OPS_H_

// What lies behind a Chain and its values.

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/needs.h"
#include "client/cpp/request.h"
#include "client/cpp/serial.h"
#include "remul/chain.h"

namespace remul::internal {

class ChainOps {
 public:
  static const ChainOps& Of(const Chain& chain) { return *chain.ops_; }

  bool empty() const { return ops_.empty(); }
  const Needs& needs() const { return needs_; }

  // As for Session::Call.
  absl::Status Encode(Request& request) const;
  absl::StatusOr<ChainResult> Decode(Session& session, Request& request) const;

  // The index among `request`'s outputs of the one behind `value`, or -1 if it
  // has none there.
  static int OutputOf(const ChainValue& value, const Request& request);
  // The view that `value` is of an output of the geometry `whole`.
  static Geometry Apply(const ChainValue& value, Geometry whole);

 private:
  friend class remul::Chain;

  const int64_t serial_ = NextSerial();
  // Each adds its op to a request.
  std::vector<std::function<absl::Status(Request&)>> ops_;
  // Its tensors are kept alive by `ops_`.
  Needs needs_;
  // By value: its index among the request's outputs, or -1 if it is not wanted.
  std::vector<int> outputs_;
  int wanted_ = 0;
  std::vector<ChainValue> fetched_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_CHAIN_OPS_H_
