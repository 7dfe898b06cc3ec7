#ifndef REMUL_CLIENT_LOAD_OPERANDS_H_
#define REMUL_CLIENT_LOAD_OPERANDS_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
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

// One connection's arrays for one kind of call. A call in flight has a slot,
// with two inputs to alternate between and a result. A call that is to be
// checked writes to a sample's result instead, which is then left alone.
class Operands {
 public:
  struct Counts {
    int slots;
    int samples;
  };

  // The memory that Create takes.
  static double Bytes(const Work& work, Counts counts);
  // `work` and `weights` must outlive the result.
  static absl::StatusOr<Operands> Create(const Client& client, const Work& work,
                                         const Weights& weights, Counts counts,
                                         uint64_t seed, absl::Duration timeout);

  const Work& work() const { return *work_; }
  double alpha() const { return alpha_; }
  int samples() const { return counts_.samples; }

  // All inputs differ. `input` is below twice the number of slots.
  View A(int input) const;
  Operand B() const;
  MutableView SlotResult(int slot) { return Result(slot); }
  MutableView SampleResult(int sample) {
    return Result(counts_.slots + sample);
  }
  absl::Status Check(int input, int sample) {
    return weights_->projection.Check(A(input), SampleResult(sample));
  }

 private:
  Operands(const Work& work, const Weights& weights, Counts counts);

  MutableView Result(int index);

  const Work* work_;
  const Weights* weights_;
  Counts counts_;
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
