#include "server/executor/issue_tile.h"

#include <algorithm>

#include "common/layout.h"
#include "common/status_macros.h"
#include "server/core/limits.h"
#include "server/executor/move.h"

namespace remul::server {
namespace {

// One operand of a block of a product, and where the device finds it. Ranges
// count from the product's start.
class Operand {
 public:
  Operand(const Product& product, Role role, const Tile& tile)
      : source_(product[role]), batch_(tile.batch) {
    if (source_.data != nullptr)
      source_.data += tile.shift[role] * SizeOf(source_.dtype);
  }

  // Puts the block that starts at (`row`, `col`) into a copy of a window.
  void UseWindow(const Access& access, std::byte* scratch, int copy,
                 int64_t row, int64_t col) {
    if (!access.windowed) return;
    const GemmShape::Matrix& matrix = access.matrix;
    window_ = {.data = scratch + access.offset + copy * access.copy_bytes,
               .dtype = access.dtype,
               .stride = {matrix.batch_stride,
                          matrix.column_major ? 1 : matrix.leading,
                          matrix.column_major ? matrix.leading : 1}};
    row_ = row;
    col_ = col;
    if (matrix.batch_stride == 0) batch_.size = 1;
  }

  Space space() const { return source_.space; }

  MatrixBatch Source(Range rows, Range cols) const {
    return source_.data == nullptr ? MatrixBatch()
                                   : source_.Slice(batch_, rows, cols);
  }

  MatrixBatch OnDevice(Range rows, Range cols) const {
    if (window_.data == nullptr) return Source(rows, cols);
    return window_.Slice({0, batch_.size}, {rows.begin - row_, rows.size},
                         {cols.begin - col_, cols.size});
  }

 private:
  MatrixBatch source_;
  Range batch_;
  MatrixBatch window_;
  int64_t row_ = 0;
  int64_t col_ = 0;
};

class TileWork {
 public:
  TileWork(const Product& product, const Tiling& tiling, const Tile& tile,
           std::byte* scratch, Device& device)
      : product_(product),
        tiling_(tiling),
        tile_(tile),
        scratch_(scratch),
        device_(device),
        a_(product, kA, tile),
        b_(product, kB, tile),
        c_(product, kC, tile),
        d_(product, kD, tile),
        first_(tile.depth.begin == 0),
        last_(tile.depth.end() == product.k()) {
    a_.UseWindow(tiling.a, scratch, tile.copy_a, tile.block_rows.begin,
                 tile.depth.begin);
    b_.UseWindow(tiling.b, scratch, tile.copy_b, tile.depth.begin,
                 tile.block_cols.begin);
    d_.UseWindow(tiling.d, scratch, tile.copy_d, tile.block_rows.begin,
                 tile.block_cols.begin);
  }

  // A product without a and b, which needs no windows for c or d.
  absl::Status Scale(Stages& stages) {
    const MatrixBatch c = c_.Source(tile_.rows, tile_.cols);
    const MatrixBatch d = d_.Source(tile_.rows, tile_.cols);
    if (product_.selects()) {
      REMUL_ASSIGN_OR_RETURN(const Stream compute, stages.Compute());
      return Select(compute, c);
    }
    const bool moves = product_.beta == 1.0 && !product_.has_epilogue();
    REMUL_ASSIGN_OR_RETURN(const Stream stream,
                           d.space == Space::kHost ? stages.Download()
                           : moves && c.space != Space::kDevice
                               ? stages.Upload()
                               : stages.Compute());
    if (moves)
      return c.data == d.data ? absl::OkStatus() : Move(device_, stream, c, d);
    // Every activation keeps 0 as it is.
    if (c.data == nullptr && product_.bias.data == nullptr)
      return Zero(device_, stream, d);
    return Combine(stream, {}, c, d);
  }

  absl::Status Multiply(PlanCache& plans, AlgorithmChoice& choice,
                        Stages& stages) {
    REMUL_RETURN_IF_ERROR(Load(Space::kHost, [&] { return stages.Upload(); }));
    REMUL_ASSIGN_OR_RETURN(const Stream compute, stages.Compute());
    REMUL_RETURN_IF_ERROR(Load(Space::kDevice, [&] { return compute; }));
    const MatrixBatch d = d_.OnDevice(tile_.rows, tile_.cols);
    if (!tiling_.sums.windowed) {
      REMUL_RETURN_IF_ERROR(Gemm(plans, choice, compute, d));
    } else {
      Operand window(product_, kD, tile_);
      window.UseWindow(tiling_.sums, scratch_, 0, tile_.block_rows.begin,
                       tile_.block_cols.begin);
      const MatrixBatch sums = window.OnDevice(tile_.rows, tile_.cols);
      REMUL_RETURN_IF_ERROR(Gemm(plans, choice, compute, sums));
      if (last_)
        REMUL_RETURN_IF_ERROR(
            Combine(compute, sums,
                    LoadsC() ? d : c_.Source(tile_.rows, tile_.cols), d));
    }
    if (!last_ || !tiling_.d.windowed) return absl::OkStatus();
    if (product_.selects()) return Select(compute, d);
    REMUL_ASSIGN_OR_RETURN(const Stream store, d_.space() == Space::kHost
                                                   ? stages.Download()
                                                   : compute);
    return Move(device_, store, d, d_.Source(tile_.rows, tile_.cols));
  }

 private:
  // Whether c is first brought into d's place.
  bool LoadsC() const {
    return product_.beta != 0.0 &&
           !(tiling_.sums.windowed && c_.space() == Space::kDevice &&
             product_.c.stack == nullptr);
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
    if (!LoadsC() || !first_ || c_.space() != space) return absl::OkStatus();
    const MatrixBatch c = c_.Source(tile_.rows, tile_.cols);
    const MatrixBatch d = d_.OnDevice(tile_.rows, tile_.cols);
    return c.data == d.data ? absl::OkStatus() : Move(device_, stream(), c, d);
  }

  // The tile's part of a bias or a scale, which repeats along the axis
  // `across`. Only `stream` uses its window.
  absl::StatusOr<MatrixBatch> LoadVector(Stream stream, Role role,
                                         const Access& access, int across) {
    if (product_[role].data == nullptr) return MatrixBatch();
    Operand vector(product_, role, tile_);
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
    const GemmOptions& options = product_.options;
    const bool finishes = !tiling_.sums.windowed;
    const int64_t workspace = device_.traits().workspace_bytes;
    const GemmShape shape{
        .types = {tiling_.a.dtype, tiling_.b.dtype, to.dtype},
        .batch = tile_.batch.size,
        .m = RoundUp(tile_.rows.size, tiling_.row_multiple),
        .n = RoundUp(tile_.cols.size, tiling_.col_multiple),
        .k = RoundUp(tile_.depth.size, tiling_.depth_multiple),
        .a = tiling_.a.matrix,
        .b = tiling_.b.matrix,
        .d = (finishes ? tiling_.d : tiling_.sums).matrix,
        .tf32 = options.tf32,
        .bias = finishes && product_.bias.data != nullptr,
        .activation = finishes ? options.activation : Activation::kNone,
        .workspace_bytes = options.deterministic
                               ? std::min(workspace, kLeastWorkspaceBytes)
                               : workspace,
    };
    GemmArgs args{.a = a_.OnDevice(tile_.rows, tile_.depth).data,
                  .b = b_.OnDevice(tile_.depth, tile_.cols).data,
                  .d = to.data,
                  .alpha = finishes ? product_.alpha : 1,
                  .beta = !first_    ? 1
                          : finishes ? product_.beta
                                     : 0};
    if (shape.bias) {
      REMUL_ASSIGN_OR_RETURN(const MatrixBatch bias,
                             LoadVector(stream, kBias, tiling_.bias, kRows));
      args.bias = bias.data;
    }
    REMUL_ASSIGN_OR_RETURN(const PlanCache::Planned planned,
                           plans.Get(shape, options, choice));
    args.algorithm = planned.algorithm;
    return device_.Gemm(stream, *planned.plan, args);
  }

  absl::Status Combine(Stream stream, const MatrixBatch& sums,
                       const MatrixBatch& c, const MatrixBatch& d) {
    Combination all{.sums = sums,
                    .c = c,
                    .d = d,
                    .alpha = product_.alpha,
                    .beta = product_.beta,
                    .activation = product_.options.activation};
    REMUL_ASSIGN_OR_RETURN(all.bias,
                           LoadVector(stream, kBias, tiling_.bias, kRows));
    REMUL_ASSIGN_OR_RETURN(
        all.row_scale, LoadVector(stream, kRowScale, tiling_.row_scale, kCols));
    REMUL_ASSIGN_OR_RETURN(
        all.col_scale, LoadVector(stream, kColScale, tiling_.col_scale, kRows));
    return device_.Combine(stream, all);
  }

  // Enters the tile's scores, and gives out the best once its rows have ended.
  absl::Status Select(Stream stream, const MatrixBatch& scores) {
    Shortlists lists{scratch_ + tiling_.shortlists.offset, tiling_.rows,
                     product_.top_k(), tiling_.lists};
    lists.data +=
        (tile_.rows.begin - tile_.block_rows.begin) * lists.row_bytes();
    REMUL_RETURN_IF_ERROR(
        device_.Select(stream, {scores, tile_.cols.begin, lists}));
    if (tile_.cols.end() < product_.d.size[kCols]) return absl::OkStatus();

    const Range best{0, lists.k};
    Operand values(product_, kValues, tile_);
    Operand indices(product_, kIndices, tile_);
    values.UseWindow(tiling_.values, scratch_, 0, tile_.rows.begin, 0);
    indices.UseWindow(tiling_.indices, scratch_, 0, tile_.rows.begin, 0);
    const Ranking ranking{lists, values.OnDevice(tile_.rows, best),
                          indices.OnDevice(tile_.rows, best)};
    REMUL_RETURN_IF_ERROR(device_.Rank(stream, ranking));
    REMUL_RETURN_IF_ERROR(
        Move(device_, stream, ranking.values, values.Source(tile_.rows, best)));
    return Move(device_, stream, ranking.indices,
                indices.Source(tile_.rows, best));
  }

  const Product& product_;
  const Tiling& tiling_;
  const Tile& tile_;
  std::byte* const scratch_;
  Device& device_;
  Operand a_;
  Operand b_;
  Operand c_;
  Operand d_;
  // Whether the tile holds the start, and the end, of k.
  const bool first_;
  const bool last_;
};

}  // namespace

absl::Status IssueTile(const Product& product, const Tiling& tiling,
                       const Tile& tile, std::byte* scratch, Device& device,
                       PlanCache& plans, AlgorithmChoice& choice,
                       Stages& stages) {
  TileWork work(product, tiling, tile, scratch, device);
  return product.multiplies() ? work.Multiply(plans, choice, stages)
                              : work.Scale(stages);
}

}  // namespace remul::server
