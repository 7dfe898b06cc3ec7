#ifndef REMUL_CHAIN_H_
#define REMUL_CHAIN_H_

#include <memory>
#include <vector>

#include "remul/call.h"
#include "remul/matmul.h"
#include "remul/operand.h"
#include "remul/top_k.h"

namespace remul {

namespace internal {
struct ChainOps;
}  // namespace internal

// Ops that Client::Run sends as one request, any number of times. An op may
// read the results of earlier ones, which then never leave the device:
//
//   Chain chain;
//   auto h = chain.Matmul(x, w1, {.activation = Activation::kGelu});
//   auto y = chain.Matmul(h, w2);
//   absl::StatusOr<ChainResult> result = client.Run(chain);
//   const Array& values = (*result)[y].array;
//
// An output comes back as an array if no later op reads it and it has neither
// `out` nor `keep`. Host memory is borrowed, and is read at each run. Run
// reports any mistake. An op's `device` and `timeout` must be left unset.
class Chain {
 public:
  struct Gradients {
    ChainValue da;
    ChainValue db;
  };
  struct Largest {
    ChainValue values;
    ChainValue indices;
  };

  Chain();
  Chain(Chain&& other) noexcept;
  Chain& operator=(Chain&& other) noexcept;
  ~Chain();

  // As the Client's calls of these names, but without `top_k` and `save`, for
  // which there are TopK and Copy.
  ChainValue Matmul(Operand a, Operand b, MatmulOptions options = {});
  Gradients MatmulBackward(Operand a, Operand b, Operand grad,
                           BackwardOptions options = {});
  Largest TopK(Operand source, int k, TopKOptions options = {});
  // A row-major copy: to keep an input, or to reshape a permuted view.
  ChainValue Copy(Operand source, OutputOptions options = {});

  // Has the whole output behind `value` fetched, although it is read or kept.
  void Fetch(const ChainValue& value);

 private:
  friend class Client;

  // The value of the next output.
  ChainValue Next(bool wanted = true);

  std::unique_ptr<internal::ChainOps> ops_;
};

struct ChainResult {
  // The whole output behind `value`, which must be of the chain that was run.
  OutputResult& operator[](const ChainValue& value) {
    return outputs.at(value.index());
  }
  const OutputResult& operator[](const ChainValue& value) const {
    return outputs.at(value.index());
  }

  // Of all the ops, in order.
  std::vector<OutputResult> outputs;
  CallReport report;
};

}  // namespace remul

#endif  // REMUL_CHAIN_H_
