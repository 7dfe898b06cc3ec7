#ifndef REMUL_SERVER_EXECUTOR_OPS_MATMUL_COST_H_
#define REMUL_SERVER_EXECUTOR_OPS_MATMUL_COST_H_

#include "server/backend/device.h"
#include "server/executor/ops/matmul/problem.h"
#include "server/job/cost.h"

namespace remul::server {

// The parts of a product's time, for one turn of its loops.
struct MatmulTimes {
  static MatmulTimes Of(const MatmulProblem& problem, const Accesses& accesses,
                        const DeviceTraits& traits);

  double total() const {
    return std::max({arithmetic, link, memory}) + packing + epilogue +
           per_matrix;
  }

  // These three overlap.
  double arithmetic = 0;
  double link = 0;
  double memory = 0;
  // Copying inputs into windows on the device, and widening them.
  double packing = 0;
  // Passes over the result after the product.
  double epilogue = 0;
  // What each matrix of a batch takes, however small it is.
  double per_matrix = 0;
};

Cost CostOfProduct(const MatmulProblem& problem, const DeviceTraits& traits);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_MATMUL_COST_H_
