#include "server/executor/ops/matmul/issue_tile.h"

#include "common/layout.h"
#include "common/status_macros.h"
#include "server/executor/move.h"
#include "server/executor/tiles/tile_operand.h"

namespace remul::server {
namespace {

// The largest power of two, up to 16, that divides every matrix's address.
int64_t AlignmentOf(const GemmShape& shape, const GemmArgs& args) {
  const auto bits_of = [](const std::byte* data, DType dtype,
                          const GemmShape::Matrix& matrix) {
    return reinterpret_cast<intptr_t>(data) |
           matrix.batch_stride * SizeOf(dtype);
  };
  const int64_t bits = bits_of(args.a, shape.types.a, shape.a) |
                       bits_of(args.b, shape.types.b, shape.b) |
                       bits_of(args.d, shape.types.d, shape.d) | 16;
  return bits & -bits;
}

class TileWork {
 public:
  TileWork(const MatmulProblem& problem, const Tiling& tiling, const Tile& tile,
           StepContext& context, std::byte* best)
      : inputs_(problem.inputs),
        tiling_(tiling),
        tile_(tile),
        scratch_(context.scratch),
        best_(best),
        device_(context.device),
        emulator_(context.emulator),
        a_(inputs_.a, kA, tile),
        b_(inputs_.b, kB, tile),
        d_(problem.d != nullptr ? TileOperand(*problem.d, kD, tile)
                                : TileOperand(tile)),
        first_(tile.depth.begin == 0),
        last_(tile.depth.end() == inputs_.k()),
        stores_(last_ && problem.d != nullptr && tiling.d.windowed) {
    a_.UseWindow(tiling.a, scratch_, tile.copy_a, tile.block_rows.begin,
                 tile.depth.begin);
    b_.UseWindow(tiling.b, scratch_, tile.copy_b, tile.depth.begin,
                 tile.block_cols.begin);
    d_.UseWindow(tiling.d, scratch_, tile.copy_d, tile.block_rows.begin,
                 tile.block_cols.begin);
  }

  absl::StatusOr<MatrixBatch> Multiply(PlanCache& plans,
                                       AlgorithmChoice& choice,
                                       Stages& stages) {
    REMUL_RETURN_IF_ERROR(Load(Space::kHost, [&] { return stages.Upload(); }));
    REMUL_ASSIGN_OR_RETURN(const Stream compute, stages.Compute());
    REMUL_RETURN_IF_ERROR(Load(Space::kDevice, [&] { return compute; }));
    const MatrixBatch d = d_.OnDevice(tile_.rows, tile_.cols);
    if (!tiling_.sums.windowed) {
      REMUL_RETURN_IF_ERROR(Gemm(plans, choice, compute, d));
    } else {
      TileOperand window(tile_);
      window.UseWindow(tiling_.sums, scratch_, 0, tile_.block_rows.begin,
                       tile_.block_cols.begin);
      const MatrixBatch sums = window.OnDevice(tile_.rows, tile_.cols);
      REMUL_RETURN_IF_ERROR(Gemm(plans, choice, compute, sums));
      if (last_)
        REMUL_RETURN_IF_ERROR(Combine(
            compute, sums, LoadsC() ? d : PartOf(inputs_.c, kC, tile_), d));
    }
    if (!stores_) return selected_ ? MatrixBatch() : d;
    REMUL_ASSIGN_OR_RETURN(const Stream store, d_.space() == Space::kHost
                                                   ? stages.Download()
                                                   : compute);
    REMUL_RETURN_IF_ERROR(
        Move(device_, store, d, d_.Source(tile_.rows, tile_.cols)));
    return d;
  }

 private:
  // Whether c is first brought into d's place.
  bool LoadsC() const {
    return inputs_.c &&
           !(tiling_.sums.windowed && inputs_.c->space == Space::kDevice &&
             inputs_.c->stack == nullptr);
  }

  // Brings what the tile needs from `space`: its panels, and c.
  template <typename GetStream>
  absl::Status Load(Space space, GetStream stream) {
    const Range depth = tile_.depth;
    const Range padding{
        depth.end(), RoundUp(depth.size, tiling_.depth_multiple) - depth.size};
    if (const Range cols = tile_.panel_cols;
        cols.size > 0 && b_.space() == space) {
      REMUL_RETURN_IF_ERROR(Move(device_, stream(), b_.Source(depth, cols),
                                 b_.OnDevice(depth, cols)));
      REMUL_RETURN_IF_ERROR(
          Zero(device_, stream(), b_.OnDevice(padding, cols)));
    }
    if (const Range rows = tile_.panel_rows;
        rows.size > 0 && a_.space() == space) {
      REMUL_RETURN_IF_ERROR(Move(device_, stream(), a_.Source(rows, depth),
                                 a_.OnDevice(rows, depth)));
      REMUL_RETURN_IF_ERROR(
          Zero(device_, stream(), a_.OnDevice(rows, padding)));
    }
    if (!LoadsC() || !first_ || inputs_.c->space != space)
      return absl::OkStatus();
    const MatrixBatch c = PartOf(inputs_.c, kC, tile_);
    const MatrixBatch d = d_.OnDevice(tile_.rows, tile_.cols);
    return c.data == d.data ? absl::OkStatus() : Move(device_, stream(), c, d);
  }

  // The tile's part of a bias or a scale, which repeats along the axis
  // `across`. Only `stream` uses its window.
  absl::StatusOr<MatrixBatch> LoadVector(
      Stream stream, const std::optional<MatrixBatch>& source, Role role,
      const Access& access, int across) {
    if (!source) return MatrixBatch();
    TileOperand vector(*source, role, tile_);
    if (!access.windowed) return vector.Source(tile_.rows, tile_.cols);
    vector.UseWindow(access, scratch_, 0, tile_.rows.begin, tile_.cols.begin);
    const Range rows{tile_.rows.begin, across == kRows ? 1 : tile_.rows.size};
    const Range cols{tile_.cols.begin, across == kCols ? 1 : tile_.cols.size};
    MatrixBatch window = vector.OnDevice(rows, cols);
    REMUL_RETURN_IF_ERROR(
        Move(device_, stream, vector.Source(rows, cols), window));
    window.size = {tile_.batch.size, tile_.rows.size, tile_.cols.size};
    window.stride[across] = 0;
    return window;
  }

  // Into the sums if there are any, and else all the way into d.
  absl::Status Gemm(PlanCache& plans, AlgorithmChoice& choice, Stream stream,
                    const MatrixBatch& to) {
    const GemmOptions& options = inputs_.options;
    const bool finishes = !tiling_.sums.windowed;
    GemmShape shape{
        .types = {tiling_.a.dtype, tiling_.b.dtype, to.dtype},
        .batch = tile_.batch.size,
        .m = RoundUp(tile_.rows.size, tiling_.row_multiple),
        .n = RoundUp(tile_.cols.size, tiling_.col_multiple),
        .k = RoundUp(tile_.depth.size, tiling_.depth_multiple),
        .a = tiling_.a.matrix,
        .b = tiling_.b.matrix,
        .d = (finishes ? tiling_.d : tiling_.sums).matrix,
        .tf32 = options.tf32,
        .deterministic = options.deterministic,
        .bias = finishes && inputs_.bias,
        .activation = finishes ? options.activation : Activation::kNone,
        .workspace_bytes =
            WorkspaceBytes(device_.traits(), options.deterministic),
    };
    GemmArgs args{.a = a_.OnDevice(tile_.rows, tile_.depth).data,
                  .b = b_.OnDevice(tile_.depth, tile_.cols).data,
                  .d = to.data,
                  .alpha = finishes ? inputs_.alpha : 1,
                  .beta = !first_    ? 1
                          : finishes ? inputs_.beta
                                     : 0};
    if (!tiling_.aligned) shape.alignment = AlignmentOf(shape, args);
    if (shape.bias) {
      REMUL_ASSIGN_OR_RETURN(
          const MatrixBatch bias,
          LoadVector(stream, inputs_.bias, kBias, tiling_.bias, kRows));
      args.bias = bias.data;
    }
    selected_ = Selects(shape);
    if (selected_) {
      shape.m = tile_.rows.size;
      shape.selected_cols = tile_.cols.size;
      args.d = best_;
    }
    if (tiling_.emulated && tile_.depth.size >= EmulatedBlock::kLeastDepth)
      return Emulate(plans, stream, args, shape.activation, to);
    REMUL_ASSIGN_OR_RETURN(const PlanCache::Planned planned,
                           plans.Get(shape, options, choice));
    args.algorithm = planned.algorithm;
    return device_.Gemm(stream, *planned.plan, args);
  }

  // With fewer rows, the kernel that selects would leave most of a GPU idle.
  bool Selects(const GemmShape& shape) const {
    constexpr int64_t kLeastRowsEach = 128;
    const DeviceTraits& traits = device_.traits();
    return best_ != nullptr && traits.selects && first_ && last_ &&
           !tiling_.sums.windowed && !inputs_.c &&
           inputs_.options.may_be_joined() && CanSelect(shape) &&
           shape.m >= kLeastRowsEach * traits.multiprocessors;
  }

  absl::Status Emulate(PlanCache& plans, Stream stream, const GemmArgs& args,
                       Activation activation, const MatrixBatch& to) {
    const Range rows = tile_.block_rows;
    const Range cols = tile_.block_cols;
    const Range depth = tile_.depth;
    return emulator_.Gemm(
        device_, plans, stream,
        {.a = {a_.Source(rows, depth),
               a_.OnDevice(rows, depth),
               {tile_.rows.begin - rows.begin, tile_.rows.size},
               inputs_.a_splits.get()},
         .b = {b_.Source(depth, cols),
               b_.OnDevice(depth, cols),
               {tile_.cols.begin - cols.begin, tile_.cols.size},
               inputs_.b_splits.get()},
         .d = to,
         .alpha = args.alpha,
         .beta = args.beta,
         .bias = args.bias,
         .activation = activation,
         .deterministic = inputs_.options.deterministic},
        scratch_ + tiling_.emulator_offset);
  }

  absl::Status Combine(Stream stream, const MatrixBatch& sums,
                       const MatrixBatch& c, const MatrixBatch& d) {
    Combination all{.sums = sums,
                    .c = c,
                    .d = d,
                    .alpha = inputs_.alpha,
                    .beta = inputs_.beta,
                    .activation = inputs_.options.activation};
    REMUL_ASSIGN_OR_RETURN(
        all.bias, LoadVector(stream, inputs_.bias, kBias, tiling_.bias, kRows));
    REMUL_ASSIGN_OR_RETURN(all.row_scale,
                           LoadVector(stream, inputs_.row_scale, kRowScale,
                                      tiling_.row_scale, kCols));
    REMUL_ASSIGN_OR_RETURN(all.col_scale,
                           LoadVector(stream, inputs_.col_scale, kColScale,
                                      tiling_.col_scale, kRows));
    return device_.Combine(stream, all);
  }

  const MatmulInputs& inputs_;
  const Tiling& tiling_;
  const Tile& tile_;
  std::byte* const scratch_;
  std::byte* const best_;
  Device& device_;
  Emulator& emulator_;
  TileOperand a_;
  TileOperand b_;
  TileOperand d_;
  // Whether the tile holds the start, and the end, of k.
  const bool first_;
  const bool last_;
  // Whether it moves its result out of a window.
  const bool stores_;
  bool selected_ = false;
};

}  // namespace

absl::StatusOr<MatrixBatch> IssueTile(const MatmulProblem& problem,
                                      const Tiling& tiling, const Tile& tile,
                                      AlgorithmChoice& choice,
                                      StepContext& context, std::byte* best) {
  return TileWork(problem, tiling, tile, context, best)
      .Multiply(context.plans, choice, context.stages);
}

}  // namespace remul::server
