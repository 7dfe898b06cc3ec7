#ifndef REMUL_SERVER_JOB_OPS_H_
#define REMUL_SERVER_JOB_OPS_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "server/core/gemm_desc.h"
#include "server/core/matrix_batch.h"
#include "server/job/program_call.h"
#include "server/job/search_call.h"
#include "server/store/staging_pool.h"
#include "server/store/stored_index.h"

namespace remul::server {

// What an operand is to its op. A Copy goes from kC to kD, and the scores that
// a TopK finds in memory are its kC.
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
  kSums,
  kRoles
};

inline bool IsResult(int role) {
  return role == kD || role == kValues || role == kIndices;
}

// A batch axis that an op's operands have no room for, so that it is repeated.
struct Loop {
  int64_t size;
  // In elements, by role.
  std::array<int64_t, kRoles> stride;
};
using Loops = std::vector<Loop>;

inline int64_t Repeats(const Loops& loops) {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.size;
  return count;
}

// What the stacks of a joined op's operands point into.
using Stacks = std::shared_ptr<const std::array<Stack, kRoles>>;

// to = activation(sums + scale * from + bias), element by element. Without any
// of the three, it writes zeros.
struct Copy {
  // alpha * row_scale * col_scale * values: a product whose k came in parts.
  struct Sums {
    MatrixBatch values;
    Scalar alpha;
    std::optional<MatrixBatch> row_scale;
    std::optional<MatrixBatch> col_scale;
  };

  bool changes_values() const {
    return scale != 1.0 || bias || activation != Activation::kNone || sums;
  }

  std::optional<MatrixBatch> from;
  MatrixBatch to;
  Scalar scale = 1;
  std::optional<MatrixBatch> bias;
  Activation activation = Activation::kNone;
  Loops loops;
  std::optional<Sums> sums;
};

// activation(alpha * row_scale * col_scale * a @ b + beta * c + bias), wherever
// it is to go. alpha is not 0, and beta is 0 just if there is no c.
struct MatmulInputs {
  // Of the result.
  std::array<int64_t, 3> size() const {
    return {a.size[kBatch], a.size[kRows], b.size[kCols]};
  }
  int64_t elements() const {
    return a.size[kBatch] * a.size[kRows] * b.size[kCols];
  }
  int64_t k() const { return a.size[kCols]; }
  bool has_epilogue() const {
    return bias || options.activation != Activation::kNone;
  }

  MatrixBatch a;
  MatrixBatch b;
  DType result_type = DType::kF32;
  Scalar alpha = 1;
  Scalar beta = 0;
  GemmOptions options;
  // These have the result's sizes. The last three repeat along its rows or its
  // columns.
  std::optional<MatrixBatch> c;
  std::optional<MatrixBatch> bias;
  std::optional<MatrixBatch> row_scale;
  std::optional<MatrixBatch> col_scale;
  // For the operands of an emulated product that lie in stored tensors.
  std::shared_ptr<const SplitSource> a_splits;
  std::shared_ptr<const SplitSource> b_splits;
};

struct Matmul {
  MatmulInputs inputs;
  MatrixBatch d;
  Loops loops;
  Stacks stacks;
};

// Independent products of any sizes, that SuitsGroup. They have equal types,
// alpha and activation.
struct MatmulGroup {
  std::vector<Matmul> products;
};

// The best scores of each row, and their columns.
struct TopK {
  int k() const { return static_cast<int>(values.size[kCols]); }

  // In memory, or computed tile by tile so that they never exist whole.
  std::variant<MatrixBatch, MatmulInputs> scores;
  MatrixBatch values;
  MatrixBatch indices;
  Loops loops;
  Stacks stacks;
};

// Sends the rows of one call through a program, or those of several that have
// been merged.
struct RunProgram {
  std::shared_ptr<const BoundProgram> bound;
  absl::InlinedVector<std::shared_ptr<const ProgramCall>, 1> calls;
  // For the indices that the host prepares.
  StagingPool* staging;
};

// Finds the best rows of a shard for one call, or for several that have been
// merged.
struct Search {
  std::shared_ptr<const IndexShard> shard;
  absl::InlinedVector<std::shared_ptr<SearchCall>, 1> calls;
  // For the queries and the results.
  StagingPool* staging;
};

// One piece of a job's work. Its operands have one batch size, and none is
// empty. server/executor/ops/steps.h says what each kind must provide.
using Op = std::variant<Copy, Matmul, MatmulGroup, TopK, RunProgram, Search>;

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_OPS_H_
