#ifndef REMUL_CLIENT_LOAD_OPERANDS_H_
#define REMUL_CLIENT_LOAD_OPERANDS_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "client/load/calls.h"
#include "client/load/projection.h"
#include "client/load/work.h"
#include "remul/client.h"

namespace remul::load {

// The B of one kind of call, which all connections share.
struct Weights {
  static absl::StatusOr<Weights> Create(const Client& client, const Work& work,
                                        uint64_t seed, absl::Duration timeout);

  // One of these two is there.
  Array host;
  std::optional<RemoteTensor> stored;
  Projection projection;
};

// The calls of a product.
class Operands final : public Calls {
 public:
  // The memory that Create takes.
  static double Bytes(const Work& work, Counts counts);
  // `weights` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Calls>> Create(
      const Client& client, const Work& work, const Weights& weights,
      Counts counts, uint64_t seed, absl::Duration timeout);

  void Call(const Client& client, int input, int result, absl::Duration timeout,
            bool wait, Receiver& receiver) override;
  absl::Status Check(const Client& /*client*/, int input, int result,
                     absl::Duration /*timeout*/) override {
    return weights_->projection.Check(A(input), Result(result));
  }

 private:
  Operands(const Work& work, const Weights& weights, Counts counts);

  View A(int input) const;
  Operand B() const;
  MutableView Result(int index);

  const Weights* weights_;
  double alpha_;
  Geometry a_geometry_;
  Geometry b_geometry_;
  Geometry result_geometry_;
  int64_t input_step_;
  Array inputs_;
  Array results_;
  // A sent B in this connection's shared memory.
  Array b_;
};

}  // namespace remul::load

#endif  // REMUL_CLIENT_LOAD_OPERANDS_H_
