#include "server/executor/issue_tile.h"

#include "common/layout.h"
#include "common/status_macros.h"
#include "server/executor/move.h"

namespace remul::server {
namespace {

// One operand of a block of a product, and where Gemm finds it. Ranges count
// from the product's start.
class Operand {
 public:
  Operand(const Block& whole, int64_t shift, Range batch)
      : source_(whole), batch_(batch) {
    if (whole.data != nullptr) source_.data += shift * SizeOf(whole.dtype);
  }

  // Puts the block that starts at (`row`, `col`) into a copy of a window.
  void Stage(const Access& access, std::byte* scratch, int copy, int64_t row,
             int64_t col) {
    if (!access.staged) return;
    const auto& [column_major, leading, batch_stride] = access.matrix;
    window_ = {.data = scratch + access.offset + copy * access.copy_bytes,
               .dtype = source_.dtype,
               .stride = {batch_stride, column_major ? 1 : leading,
                          column_major ? leading : 1}};
    row_ = row;
    col_ = col;
    if (batch_stride == 0) batch_.size = 1;
  }

  Space space() const { return source_.space; }

  Block Source(Range rows, Range cols) const {
    return source_.Slice(batch_, rows, cols);
  }

  Block OnDevice(Range rows, Range cols) const {
    if (window_.data == nullptr) return Source(rows, cols);
    return window_.Slice({0, batch_.size}, {rows.begin - row_, rows.size},
                         {cols.begin - col_, cols.size});
  }

 private:
  Block source_;
  Range batch_;
  Block window_;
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
        device_(device),
        a_(product.a, tile.shift[0], tile.batch),
        b_(product.b, tile.shift[1], tile.batch),
        c_(product.c, tile.shift[2], tile.batch),
        d_(product.d, tile.shift[3], tile.batch),
        sums_(Block{.dtype = AccumulatorOf(product.a.dtype)}, 0, tile.batch),
        first_(tile.depth.begin == 0),
        last_(tile.depth.end() == product.k()) {
    a_.Stage(tiling.a, scratch, tile.copy_a, tile.block_rows.begin,
             tile.depth.begin);
    b_.Stage(tiling.b, scratch, tile.copy_b, tile.depth.begin,
             tile.block_cols.begin);
    d_.Stage(tiling.d, scratch, tile.copy_d, tile.block_rows.begin,
             tile.block_cols.begin);
    sums_.Stage(tiling.sums, scratch, 0, tile.block_rows.begin,
                tile.block_cols.begin);
  }

  // d = beta * c, which needs no windows.
  absl::Status Scale(Stages& stages) {
    const Block d = d_.Source(tile_.rows, tile_.cols);
    const bool reads = product_.beta != 0;
    REMUL_ASSIGN_OR_RETURN(const Stream stream,
                           d.space == Space::kHost ? stages.Download()
                           : reads && c_.space() != Space::kDevice
                               ? stages.Upload()
                               : stages.Compute());
    if (!reads) return Zero(device_, stream, d);
    const Block c = c_.Source(tile_.rows, tile_.cols);
    if (product_.beta == 1)
      return c.data == d.data ? absl::OkStatus() : Move(device_, stream, c, d);
    return device_.Combine(stream, {.c = c, .d = d, .beta = product_.beta});
  }

  absl::Status Multiply(PlanCache& plans, Stages& stages) {
    REMUL_RETURN_IF_ERROR(Load(Space::kHost, [&] { return stages.Upload(); }));
    REMUL_ASSIGN_OR_RETURN(const Stream compute, stages.Compute());
    REMUL_RETURN_IF_ERROR(Load(Space::kDevice, [&] { return compute; }));
    const Block d = d_.OnDevice(tile_.rows, tile_.cols);
    if (!tiling_.sums.staged) {
      REMUL_RETURN_IF_ERROR(Gemm(plans, compute, d, tiling_.d, product_.alpha,
                                 first_ ? product_.beta : 1));
    } else {
      const Block sums = sums_.OnDevice(tile_.rows, tile_.cols);
      REMUL_RETURN_IF_ERROR(
          Gemm(plans, compute, sums, tiling_.sums, 1, first_ ? 0 : 1));
      if (last_) {
        REMUL_RETURN_IF_ERROR(
            device_.Combine(compute, {sums, product_.beta != 0 ? d : Block(), d,
                                      product_.alpha, product_.beta}));
      }
    }
    if (!last_ || !tiling_.d.staged) return absl::OkStatus();
    REMUL_ASSIGN_OR_RETURN(const Stream store, d_.space() == Space::kHost
                                                   ? stages.Download()
                                                   : compute);
    return Move(device_, store, d, d_.Source(tile_.rows, tile_.cols));
  }

 private:
  // Brings what the tile needs from `space`: its panels, and c, into d's place.
  template <typename GetStream>
  absl::Status Load(Space space, GetStream stream) {
    const Range depth = tile_.depth;
    const Range padding{depth.end(),
                        RoundUp(depth.size, tiling_.multiple) - depth.size};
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
    if (product_.beta == 0 || !first_ || c_.space() != space)
      return absl::OkStatus();
    const Block c = c_.Source(tile_.rows, tile_.cols);
    const Block d = d_.OnDevice(tile_.rows, tile_.cols);
    return c.data == d.data ? absl::OkStatus() : Move(device_, stream(), c, d);
  }

  absl::Status Gemm(PlanCache& plans, Stream stream, const Block& d,
                    const Access& d_access, double alpha, double beta) {
    const GemmShape shape{
        .types = {product_.a.dtype, product_.b.dtype, d.dtype},
        .batch = tile_.batch.size,
        .m = RoundUp(tile_.rows.size, tiling_.row_multiple),
        .n = RoundUp(tile_.cols.size, tiling_.multiple),
        .k = RoundUp(tile_.depth.size, tiling_.multiple),
        .a = tiling_.a.matrix,
        .b = tiling_.b.matrix,
        .d = d_access.matrix,
    };
    REMUL_ASSIGN_OR_RETURN(const GemmPlan* plan, plans.Get(shape));
    return device_.Gemm(
        stream, *plan,
        {a_.OnDevice(tile_.rows, tile_.depth).data,
         b_.OnDevice(tile_.depth, tile_.cols).data, d.data, alpha, beta});
  }

  const Product& product_;
  const Tiling& tiling_;
  const Tile& tile_;
  Device& device_;
  Operand a_;
  Operand b_;
  Operand c_;
  Operand d_;
  Operand sums_;
  // Whether the tile holds the start, and the end, of k.
  const bool first_;
  const bool last_;
};

}  // namespace

absl::Status IssueTile(const Product& product, const Tiling& tiling,
                       const Tile& tile, std::byte* scratch, Device& device,
                       PlanCache& plans, Stages& stages) {
  TileWork work(product, tiling, tile, scratch, device);
  return product.multiplies() ? work.Multiply(plans, stages)
                              : work.Scale(stages);
}

}  // namespace remul::server
