#include "server/service/transfer/tiled_op.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/algorithm/container.h"
#include "common/status_macros.h"

namespace remul::server {
namespace {

constexpr int64_t kStagesInWindow = 8;
constexpr double kLeastStages = 64;
constexpr double kLeastStageBytes = kMiB;

Dims FirstAxes(size_t rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Dims PackedStrides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; --i)
    strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

// The part of an operand's array that a tile covers.
Box BoxOf(const TiledOperand& operand, const Box& tile) {
  Box box{operand.array_start, Dims(operand.array_start.size(), 1)};
  for (size_t i = 0; i < operand.axes.size(); ++i) {
    if (const int64_t axis = operand.array_axes[i]; axis >= 0) {
      box.start[axis] += tile.start[operand.axes[i]];
      box.shape[axis] = tile.shape[operand.axes[i]];
    }
  }
  return box;
}

// The tile's part of an operand: over its own source, or for an array's over
// that box alone.
absl::StatusOr<Layout> LayoutOf(const TiledOperand& operand, const Box& tile) {
  const Layout& whole = operand.view.layout;
  const Dims packed =
      operand.array ? PackedStrides(BoxOf(operand, tile).shape) : Dims();
  Dims shape;
  Dims strides = whole.strides();
  int64_t offset = whole.offset();
  for (size_t i = 0; i < operand.axes.size(); ++i) {
    shape.push_back(tile.shape[operand.axes[i]]);
    if (operand.array) {
      const int64_t axis = operand.array_axes[i];
      strides[i] = axis < 0 ? 0 : packed[axis];
    } else {
      offset += tile.start[operand.axes[i]] * strides[i];
    }
  }
  return Layout::Create(whole.dtype(), shape, strides, offset);
}

// The index in `parts` of the tile's box of an array. It is added if it is new.
size_t AddPart(std::vector<Stage::Part>& parts, const TiledOperand& operand,
               const Box& tile) {
  Box box = BoxOf(operand, tile);
  const size_t index =
      absl::c_find_if(parts,
                      [&](const Stage::Part& part) {
                        return part.array == operand.array && part.box == box;
                      }) -
      parts.begin();
  if (index == parts.size()) {
    parts.push_back({*operand.array, std::move(box),
                     static_cast<int64_t>(operand.Bytes(tile.shape))});
  }
  return index;
}

}  // namespace

TiledOperand TiledOperand::AtHand(View view, Dims axes) {
  if (axes.empty()) axes = FirstAxes(view.layout.rank());
  return {std::move(view), std::move(axes)};
}

std::optional<TiledOperand> TiledOperand::OverArray(const Layout& layout,
                                                    int array,
                                                    const Dims& array_shape,
                                                    Dims axes) {
  if (layout.offset() != 0) return std::nullopt;
  TiledOperand operand = AtHand({layout}, std::move(axes));
  operand.array = array;
  operand.array_start.resize(array_shape.size());
  const Dims packed = PackedStrides(array_shape);
  for (int i = 0; i < layout.rank(); ++i) {
    int64_t found = -1;
    if (layout.shape()[i] > 1 && layout.strides()[i] != 0) {
      for (int axis = 0; axis < std::ssize(array_shape); ++axis) {
        if (array_shape[axis] == layout.shape()[i] &&
            packed[axis] == layout.strides()[i])
          found = axis;
      }
      if (found < 0 || absl::c_linear_search(operand.array_axes, found))
        return std::nullopt;
    }
    operand.array_axes.push_back(found);
  }
  return operand;
}

bool TiledOperand::VariesAlong(int axis) const {
  const size_t i = absl::c_find(axes, axis) - axes.begin();
  return i < axes.size() && view.layout.shape()[i] > 1 &&
         view.layout.strides()[i] != 0;
}

double TiledOperand::Bytes(const Dims& tile_shape) const {
  int64_t bytes = SizeOf(view.layout.dtype());
  for (const int64_t axis : axes) {
    if (VariesAlong(static_cast<int>(axis))) bytes *= tile_shape[axis];
  }
  return static_cast<double>(bytes);
}

int64_t StageBytes(const Pipeline& pipeline) {
  return pipeline.window_bytes() / kStagesInWindow;
}

int64_t StageBytes(const Pipeline& pipeline, double total) {
  return static_cast<int64_t>(
      std::min(std::max(total / kLeastStages, kLeastStageBytes),
               static_cast<double>(StageBytes(pipeline))));
}

Cut CutInOrder(const Layout& layout, int64_t bytes) {
  Cut cut{layout.shape(), layout.shape(), FirstAxes(layout.rank())};
  absl::c_sort(cut.order, [&](int64_t x, int64_t y) {
    return std::pair(-layout.strides()[x], x) <
           std::pair(-layout.strides()[y], y);
  });
  int64_t room = bytes / SizeOf(layout.dtype());
  for (auto axis = cut.order.rbegin(); axis != cut.order.rend(); ++axis) {
    cut.tile[*axis] = std::clamp<int64_t>(room, 1, cut.size[*axis]);
    room /= cut.size[*axis];
  }
  return cut;
}

absl::Status ForEachTile(const Cut& cut,
                         absl::FunctionRef<absl::Status(const Box&)> visit) {
  Box tile{Dims(cut.size.size(), 0), cut.tile};
  // Moves on along an axis, or back to its start with false.
  const auto step = [&](int64_t axis) {
    const int64_t next = tile.start[axis] + cut.tile[axis];
    tile.start[axis] = next < cut.size[axis] ? next : 0;
    tile.shape[axis] =
        std::min(cut.tile[axis], cut.size[axis] - tile.start[axis]);
    return tile.start[axis] > 0;
  };
  while (true) {
    REMUL_RETURN_IF_ERROR(visit(tile));
    auto axis = cut.order.rbegin();
    while (axis != cut.order.rend() && !step(*axis)) ++axis;
    if (axis == cut.order.rend()) return absl::OkStatus();
  }
}

absl::StatusOr<Source> NewBlock(Pipeline& pipeline, const Layout& layout) {
  Store& store = pipeline.store();
  std::shared_ptr<StoredTensor> tensor = store.NewTensor(layout);
  absl::Status on_device = pipeline.TakeMemory(
      [&] { return tensor->Allocate(pipeline.tenant(), pipeline.heap()); });
  if (on_device.ok()) return Source{.tensor = std::move(tensor)};
  if (!absl::IsResourceExhausted(on_device)) return on_device;
  // Staging is quick to have, and within the call's window.
  if (layout.bytes() <= StageBytes(pipeline)) {
    REMUL_ASSIGN_OR_RETURN(auto staged, store.staging.Take(layout.bytes()));
    return Source{.host = std::move(staged)};
  }
  absl::StatusOr<HostMemory> pinned =
      store.pinner.Allocate(layout.bytes(), pipeline.tenant());
  if (!pinned.ok()) return on_device;
  return Source{.host = std::move(pinned->data)};
}

absl::Status TileStages::Add(const Box& tile,
                             std::span<const TiledOperand> outputs,
                             Lower lower) {
  Stage stage;
  std::vector<View> views;
  // Which views lie over which of the stage's inputs, and outputs.
  std::vector<std::pair<size_t, size_t>> arriving;
  std::vector<std::pair<size_t, size_t>> leaving;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const TiledOperand& input = inputs_[i];
    REMUL_ASSIGN_OR_RETURN(Layout layout, LayoutOf(input, tile));
    views.push_back({std::move(layout), input.view.source});
    if (!input.array) continue;
    if (inner_ < 0 || input.VariesAlong(inner_)) {
      arriving.emplace_back(i, AddPart(stage.inputs, input, tile));
    } else {
      REMUL_RETURN_IF_ERROR(Keep(i, tile));
      views[i].source = blocks_[i]->source;
    }
  }
  for (const TiledOperand& output : outputs) {
    if (output.array)
      leaving.emplace_back(views.size(), AddPart(stage.outputs, output, tile));
    REMUL_ASSIGN_OR_RETURN(Layout layout, LayoutOf(output, tile));
    views.push_back({std::move(layout), output.view.source});
  }
  stage.lower = [views = std::move(views), arriving = std::move(arriving),
                 leaving = std::move(leaving), lower = std::move(lower)](
                    const Stage& ready, JobBuilder& builder) mutable {
    for (const auto& [view, part] : arriving)
      views[view].source.host = ready.inputs[part].memory;
    for (const auto& [view, part] : leaving)
      views[view].source.host = ready.outputs[part].memory;
    return lower(views, builder);
  };
  return pipeline_.Add(std::move(stage));
}

absl::Status TileStages::Keep(size_t input, const Box& tile) {
  const TiledOperand& operand = inputs_[input];
  Box box = BoxOf(operand, tile);
  std::optional<Block>& block = blocks_[input];
  if (block && block->box == box) return absl::OkStatus();
  block.reset();
  REMUL_ASSIGN_OR_RETURN(
      const Layout packed,
      Layout::Create(operand.view.layout.dtype(), box.shape));
  REMUL_ASSIGN_OR_RETURN(Source source, NewBlock(pipeline_, packed));
  block = {std::move(box), std::move(source)};
  return Fill(pipeline_, *operand.array, block->box.start, packed,
              block->source);
}

absl::Status CopyInStages(Pipeline& pipeline, const TiledOperand& from,
                          const TiledOperand& to) {
  const Layout& moved = (from.array ? from : to).view.layout;
  TileStages stages(pipeline, {from}, /*inner=*/-1);
  return ForEachTile(
      CutInOrder(moved,
                 StageBytes(pipeline, static_cast<double>(moved.bytes()))),
      [&](const Box& tile) {
        return stages.Add(tile, {&to, 1},
                          [](std::span<const View> views, JobBuilder& builder) {
                            return builder.AddCopy(views[0], views[1]);
                          });
      });
}

absl::Status Fill(Pipeline& pipeline, int array, const Dims& start,
                  const Layout& packed, const Source& to) {
  TiledOperand from = *TiledOperand::OverArray(packed, array, packed.shape());
  from.array_start = start;
  if (packed.elements() > 0) {
    REMUL_RETURN_IF_ERROR(
        CopyInStages(pipeline, from, TiledOperand::AtHand({packed, to})));
  }
  if (to.tensor != nullptr && to.tensor->padded().bytes() > packed.bytes()) {
    REMUL_RETURN_IF_ERROR(pipeline.Add(
        {.lower = [tensor = to.tensor](const Stage&, JobBuilder& builder) {
          builder.ClearPadding(*tensor);
          return absl::OkStatus();
        }}));
  }
  pipeline.Barrier();
  return absl::OkStatus();
}

}  // namespace remul::server
