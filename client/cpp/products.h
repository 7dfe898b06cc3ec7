#ifndef REMUL_CLIENT_CPP_PRODUCTS_H_
#define REMUL_CLIENT_CPP_PRODUCTS_H_

// The ops of a product and of its gradients; see ops.h.

#include "absl/status/status.h"
#include "client/cpp/request.h"
#include "remul/matmul.h"

namespace remul::internal {

// Adds a Gemm, with Copy ops before it for `save` and a TopK after it for
// `top_k`.
absl::Status AddMatmul(const Operand& a, const Operand& b,
                       const MatmulOptions& options, Request& request);
// Makes a whole request of one product, or recalls it if it is a repeat.
absl::Status EncodeMatmul(const Operand& a, const Operand& b,
                          const MatmulOptions& options, Request& request);
// Takes the outputs that AddMatmul added, from `index`, which it moves past
// them. Leaves the report alone.
absl::Status TakeProduct(const Operand& a, const Operand& b,
                         const MatmulOptions& options, Session& session,
                         Request& request, int& index, MatmulResult& result);

// Adds one op, with an output for each gradient that is wanted.
absl::Status AddBackward(const Operand& a, const Operand& b,
                         const Operand& grad, const BackwardOptions& options,
                         Request& request);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_PRODUCTS_H_
