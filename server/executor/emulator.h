#ifndef REMUL_SERVER_EXECUTOR_EMULATOR_H_
#define REMUL_SERVER_EXECUTOR_EMULATOR_H_

// Products of f32 by way of three products of f16. server/backend/emulation.h
// describes the halves.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "server/backend/device.h"
#include "server/executor/plan_cache.h"

namespace remul::server {

struct KeptSplit;
struct SplitSource;

// As much of a product as is split at a time.
struct EmulatedBlock {
  // The shortest sums whose bound has room for the errors of the split.
  static constexpr int64_t kLeastDepth = 256;

  struct Operand {
    // Whether it differs from matrix to matrix.
    bool batched = false;
    // Whether its halves are expected to be there already.
    bool kept = false;
  };

  // How many times as quick as in plain f32 it should be. 1 if it gains too
  // little, and must not be emulated.
  double Speedup(const DeviceTraits& traits) const;
  // A multiple of 256.
  int64_t scratch_bytes() const;

  int64_t batch;
  int64_t m;
  int64_t n;
  int64_t k;
  Operand a;
  Operand b;
};

// One tile of a block, with the meaning of a Device::Gemm.
struct EmulatedTile {
  struct Operand {
    // The whole block's part, where it comes from: equal ones have equal
    // values.
    MatrixBatch source;
    // The same on the device. It has arrived up to the end of `lines`.
    MatrixBatch on_device;
    // The tile's rows of a, or columns of b, counted from the block's start.
    Range lines;
    // Null unless `source` lies in a stored tensor.
    const SplitSource* stored;
  };

  Operand a;
  Operand b;
  MatrixBatch d;
  Scalar alpha = 1;
  Scalar beta = 0;
  const std::byte* bias = nullptr;
  Activation activation = Activation::kNone;
  bool deterministic = false;
};

// Queues one run's emulated products. It splits each line of a block once, and
// holds the stored tensors' splits that it has used, so it must outlast its
// work on the device.
class Emulator {
 public:
  // `scratch` has the bytes of a block that is no smaller than the tile's.
  absl::Status Gemm(Device& device, PlanCache& plans, Stream stream,
                    const EmulatedTile& tile, std::byte* scratch);

  // Due when the scratch has been put to another use, or the operands' memory
  // has got other values.
  void ForgetBlock() { sides_ = {}; }

 private:
  // The present block's halves of one operand.
  struct Side {
    std::optional<MatrixBatch> source;
    // Null if they are in the scratch, which has `lines` of them.
    KeptSplit* kept = nullptr;
    int64_t lines = 0;
  };

  // Sees that the tile's lines are split. Gives the start of the block's
  // halves.
  absl::StatusOr<std::byte*> Split(Device& device, Stream stream,
                                   const EmulatedTile::Operand& operand,
                                   bool of_b, std::byte* scratch);

  std::array<Side, 2> sides_;
  // Where b's halves begin in the scratch.
  int64_t b_offset_ = 0;
  absl::flat_hash_set<std::shared_ptr<KeptSplit>> held_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_EMULATOR_H_
