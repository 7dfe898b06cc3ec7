#ifndef REMUL_SERVER_SERVICE_TRANSFER_TILED_OP_H_
#define REMUL_SERVER_SERVICE_TRANSFER_TILED_OP_H_

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "server/service/transfer/pipeline.h"

namespace remul::server {

// One operand of an op that is cut into tiles. The op has axes of its own, such
// as a product's batch axes, m, n and k, and a tile is a box in those.
struct TiledOperand {
  // One whose memory the server has. `axes` gives the op's axis for each of the
  // layout's; none means the same ones.
  static TiledOperand AtHand(View view, Dims axes = {});
  // One over the caller's array of shape `array_shape`. Nothing unless a box of
  // it is a box of the array: its axes are the array's, in any order, or
  // repeat.
  static std::optional<TiledOperand> OverArray(const Layout& layout, int array,
                                               const Dims& array_shape,
                                               Dims axes = {});

  bool VariesAlong(int axis) const;
  // Of its distinct elements within a tile of that shape.
  double Bytes(const Dims& tile_shape) const;

  View view;
  Dims axes;
  std::optional<int> array;
  // Where in the array it begins.
  Dims array_start;
  // The array's axis for each of the layout's, or -1 if it does not vary.
  Dims array_axes;
};

// How an op is cut.
struct Cut {
  // The op's size along each axis, and a tile's.
  Dims size;
  Dims tile;
  // All axes, outermost loop first. An input that does not vary along the last
  // is kept on the device for as long as its box stays the same.
  Dims order;
};

// The most bytes of the caller's arrays that one stage should move.
int64_t StageBytes(const Pipeline& pipeline);
// The same, for an op that moves `total`: enough stages to overlap them.
int64_t StageBytes(const Pipeline& pipeline, double total);

// Tiles of up to `bytes` that are contiguous in the order of its strides.
Cut CutInOrder(const Layout& layout, int64_t bytes);

// Calls `visit` for each tile, in order. The op is not empty.
absl::Status ForEachTile(const Cut& cut,
                         absl::FunctionRef<absl::Status(const Box&)> visit);

// Memory for a packed tensor that the call needs for a while: on the device,
// or else pinned.
absl::StatusOr<Source> NewBlock(Pipeline& pipeline, const Layout& layout);

// The stages of one op's tiles.
class TileStages {
 public:
  // Is given the tile's part of each input, and then of each output.
  using Lower = std::function<absl::Status(std::span<const View>, JobBuilder&)>;

  // `inner` is the op's axis along which the tiles follow one another, or -1
  // if no input is to be kept.
  TileStages(Pipeline& pipeline, std::vector<TiledOperand> inputs, int inner)
      : pipeline_(pipeline),
        inputs_(std::move(inputs)),
        inner_(inner),
        blocks_(inputs_.size()) {}

  // Adds the tile's stage, after those that bring any block that it lacks.
  absl::Status Add(const Box& tile, std::span<const TiledOperand> outputs,
                   Lower lower);

 private:
  // A box of an array, in memory of the server's.
  struct Block {
    Box box;
    Source source;
  };

  absl::Status Keep(size_t input, const Box& tile);

  Pipeline& pipeline_;
  const std::vector<TiledOperand> inputs_;
  const int inner_;
  // By input.
  std::vector<std::optional<Block>> blocks_;
};

// Adds stages that copy `from`, which is not empty, to `to`. Both have the op's
// axes. Later stages may not count on it before a barrier.
absl::Status CopyInStages(Pipeline& pipeline, const TiledOperand& from,
                          const TiledOperand& to);
// The same from a box of an array, which is `packed` in `to`. It also clears
// the padding of `to`, and sets the barrier.
absl::Status Fill(Pipeline& pipeline, int array, const Dims& start,
                  const Layout& packed, const Source& to);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_TRANSFER_TILED_OP_H_
