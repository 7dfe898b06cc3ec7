#ifndef REMUL_SERVER_JOB_JOB_H_
#define REMUL_SERVER_JOB_JOB_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/core/algorithm.h"
#include "server/core/caller.h"
#include "server/core/gemm_desc.h"
#include "server/core/matrix_batch.h"
#include "server/store/budget.h"
#include "server/store/stored_tensor.h"

namespace remul::server {

// The operands of a Product.
enum Role : uint8_t {
  kA,
  kB,
  kC,
  kD,
  kBias,
  kRowScale,
  kColScale,
  kValues,
  kIndices,
  kRoles
};

// The one operation that every op is lowered to, over blocks of one batch size:
// d = activation(alpha * row_scale * col_scale * a @ b + beta * c + bias). With
// alpha = 0 there is no a, b or scale, and with beta = 0 no c; so it is also a
// copy, or fills d with zeros. No block is empty, and an absent one has no
// data.
//
// With `values` and `indices`, d has no memory: the best of each of its rows go
// to those two instead. Then it either multiplies, or is a copy.
struct Product {
  // A batch axis that the blocks have no room for.
  struct Loop {
    int64_t size;
    // In elements, by role.
    std::array<int64_t, kRoles> stride;
  };

  MatrixBatch& operator[](int role) { return this->*kBlocks[role]; }
  const MatrixBatch& operator[](int role) const { return this->*kBlocks[role]; }

  bool multiplies() const { return alpha != 0.0; }
  int64_t k() const { return multiplies() ? a.size[kCols] : 0; }
  bool selects() const { return values.data != nullptr; }
  int top_k() const {
    return selects() ? static_cast<int>(values.size[kCols]) : 0;
  }
  bool has_epilogue() const {
    return bias.data != nullptr || options.activation != Activation::kNone;
  }
  // Whether it is one matrix product that may run as a part of a larger one.
  bool may_be_joined() const {
    return multiplies() && loops.empty() && d.size[kBatch] == 1 &&
           options.may_be_joined();
  }
  // Counts a complex multiplication and addition as two, like a real one.
  double flops() const {
    return 2 * static_cast<double>(d.elements()) * static_cast<double>(k());
  }
  // How often the loops repeat it.
  int64_t repeats() const {
    int64_t count = 1;
    for (const Loop& loop : loops) count *= loop.size;
    return count;
  }

  MatrixBatch a;
  MatrixBatch b;
  MatrixBatch c;
  MatrixBatch d;
  Scalar alpha;
  Scalar beta;
  GemmOptions options;
  std::vector<Loop> loops;
  // These have d's sizes, and repeat along its rows or its columns.
  MatrixBatch bias;
  MatrixBatch row_scale;
  MatrixBatch col_scale;
  MatrixBatch values;
  MatrixBatch indices;
  // What the stacks of its blocks point into.
  std::shared_ptr<const std::array<Stack, kRoles>> stacks;

  static constexpr std::array<MatrixBatch Product::*, kRoles> kBlocks = {
      &Product::a,         &Product::b,      &Product::c,
      &Product::d,         &Product::bias,   &Product::row_scale,
      &Product::col_scale, &Product::values, &Product::indices};
};

// An output of a request's op.
struct OutputId {
  int op;
  int output;
};

// How a job ended.
struct Result {
  absl::Status status;
  int device = 0;
  Clock::duration queued{};
  Clock::duration running{};
  Clock::duration copying{};
  Clock::duration computing{};
  // How many jobs ran as one.
  int merged = 1;
  // For each output that is a matrix product, what computed it.
  absl::InlinedVector<std::pair<OutputId, Algorithm>, 1> algorithms;
};

// A request as one device runs it: products, in order, and what keeps their
// memory alive.
struct Work {
  int device = 0;
  absl::InlinedVector<Product, 1> products;
  // For each output that is a matrix product, the index of its product. It has
  // none if it is empty.
  absl::InlinedVector<std::pair<OutputId, std::optional<size_t>>, 1> outputs;
  absl::InlinedVector<std::shared_ptr<const void>, 4> holds;
  // Copies of stored tensors that it makes on its device.
  absl::flat_hash_map<std::shared_ptr<StoredTensor>,
                      std::shared_ptr<DeviceBuffer>>
      replicas;
  // It has no memory of its own, so several jobs may run it, even at once.
  bool repeatable = true;
};

// A job's place in its device's queue.
struct Admission {
  Budget::Reservation place;
  Budget::Reservation time;
};

// One run of some work, for one caller.
struct Job {
  // Ends a job none of whose steps is unfinished on the device.
  static void Complete(std::unique_ptr<Job> job, const Result& result) {
    if (result.status.ok()) {
      for (const auto& [tensor, buffer] : job->work->replicas)
        tensor->AddBuffer(result.device, buffer);
    }
    // Its memory is free by the time that the caller hears of it.
    auto done = std::move(job->done);
    job.reset();
    done(result);
  }

  Caller caller;
  std::shared_ptr<const Work> work;
  Admission admission;
  // Called once. It must not block, but may submit other jobs.
  absl::AnyInvocable<void(const Result&)> done;

  // Set when it is submitted.
  Time admitted;
  double estimated_seconds = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_JOB_H_
