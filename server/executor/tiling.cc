#include "server/executor/tiling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "absl/strings/str_format.h"
#include "common/layout.h"
#include "server/executor/cost.h"

namespace remul::server {
namespace {

constexpr int64_t kLongestSide = int64_t{1} << 30;
constexpr int64_t kLargestBatch = 32768;
// A panel is worth a step of its own from this share of a full step.
constexpr double kLeastPanelShare = 1.0 / 48;

// How a block's transfers overlap with its product. More panels shorten the
// start and the end, when only one stream is busy, but make narrower copies and
// less efficient products. The figures are the best of a sweep on Hopper.
struct Overlap {
  int64_t row_panels;
  int64_t col_panels;
  int64_t b_lead;
  // k is cut too, so that less has to arrive before the device is fully busy.
  int64_t depth_parts;
};
constexpr Overlap kLinkBound = {16, 2, 2, 1};
constexpr Overlap kBalanced = {16, 8, 1, 1};
constexpr Overlap kComputeBound = {4, 4, 1, 3};
constexpr int64_t kBatchBlocks = 8;

int64_t Whole(double value) {
  return static_cast<int64_t>(std::clamp(value, 1.0, 1e18));
}
double Real(int64_t value) { return static_cast<double>(value); }

bool IsColumnMajor(const Block& block) {
  return block.size[kRows] > 1 && block.stride[kRows] == 1 &&
         (block.size[kCols] == 1 || block.stride[kCols] != 1);
}

// Merged jobs add up to any number of rows; few sizes mean few plans.
int64_t RowBucket(int64_t rows) { return rows <= 128 ? 16 : 64; }

// What one operand has to offer for Gemm to use it in place.
struct Needs {
  bool column_major;
  int64_t row_multiple;
  int64_t col_multiple;
  // The margins that its padding must lie in.
  int64_t Margin::*row_margin;
  int64_t Margin::*col_margin;
  bool may_be_on_host = false;
};

Access Reach(const Block& block, const Needs& needs,
             const DeviceTraits& traits) {
  const Access staged{.staged = true,
                      .matrix = {.column_major = needs.column_major}};
  if (block.stack != nullptr || (block.space != Space::kDevice &&
                                 !traits.is_host && !needs.may_be_on_host))
    return staged;
  const std::array<int64_t, 3> padded = {
      block.size[kBatch], RoundUp(block.size[kRows], needs.row_multiple),
      RoundUp(block.size[kCols], needs.col_multiple)};
  if (padded[kRows] - block.size[kRows] >
          block.margin[kRows].*needs.row_margin ||
      padded[kCols] - block.size[kCols] >
          block.margin[kCols].*needs.col_margin) {
    return staged;
  }
  const int inner = needs.column_major ? kRows : kCols;
  const int outer = needs.column_major ? kCols : kRows;
  const int64_t leading =
      padded[outer] == 1 ? padded[inner] : block.stride[outer];
  const int64_t element = SizeOf(block.dtype);
  const int64_t address_bits = reinterpret_cast<intptr_t>(block.data) |
                               leading * element |
                               block.stride[kBatch] * element;
  if ((padded[inner] > 1 && block.stride[inner] != 1) ||
      leading < padded[inner] ||
      leading > std::numeric_limits<int32_t>::max() ||
      address_bits % traits.alignment != 0) {
    return staged;
  }
  return {.matrix = {needs.column_major, leading, block.stride[kBatch]}};
}

class Tiler {
 public:
  Tiler(const Product& product, const DeviceTraits& traits)
      : product_(product),
        traits_(traits),
        batch_(product.d.size[kBatch]),
        m_(product.d.size[kRows]),
        n_(product.d.size[kCols]),
        k_(product.k()),
        step_flops_(traits.step_seconds *
                    traits.FlopsPerSecond(product.a.dtype)),
        step_link_bytes_(traits.step_seconds * traits.link_bytes_per_second),
        step_memory_bytes_(traits.step_seconds *
                           traits.memory_bytes_per_second) {}

  // For a product without a and b, which works in place on any layout.
  Tiling CutCopy() {
    const double bytes =
        LinkBytes(product_) > 0 ? step_link_bytes_ : step_memory_bytes_ / 2;
    tiling_.tile_area = tiling_.tile_side =
        Whole(bytes / Real(SizeOf(product_.d.dtype)));
    tiling_.cols = EvenCut(n_, tiling_.tile_area, 1);
    tiling_.rows = EvenCut(m_, tiling_.tile_area / tiling_.cols, 1);
    tiling_.batch =
        EvenCut(batch_, tiling_.tile_area / tiling_.cols / tiling_.rows, 1);
    return tiling_;
  }

  absl::StatusOr<Tiling> CutProduct(int64_t scratch_limit) {
    ChooseAccess();
    ChooseOverlap();
    ChooseBlock();
    while (LayOutWindows() > Real(scratch_limit)) {
      if (!HalveBlock()) {
        return absl::ResourceExhaustedError(
            absl::StrFormat("the smallest tile needs %d bytes of scratch but "
                            "%d are left; raise --device-memory",
                            tiling_.scratch_bytes, scratch_limit));
      }
    }
    ChoosePanels();
    return tiling_;
  }

 private:
  void ChooseAccess() {
    const int64_t multiple = tiling_.multiple =
        CeilDiv(traits_.alignment, SizeOf(product_.a.dtype));
    const bool a_by_columns = IsColumnMajor(product_.a);
    int64_t& row_multiple = tiling_.row_multiple = a_by_columns ? multiple : 1;
    if (product_.a.stack != nullptr && product_.a.stack->axis == kRows &&
        !traits_.is_host)
      row_multiple = RowBucket(m_);
    // What pads k is summed, so it must be zero; what pads m or n only reaches
    // the padding of d.
    tiling_.a = Reach(product_.a,
                      {a_by_columns, row_multiple, multiple, &Margin::readable,
                       &Margin::zero},
                      traits_);
    tiling_.b = Reach(product_.b,
                      {IsColumnMajor(product_.b), multiple, multiple,
                       &Margin::zero, &Margin::readable},
                      traits_);
    // Writing a small result straight to the host saves the launch of a copy.
    const bool small = product_.beta == 0 &&
                       !WorthACopyEngine(DistinctBytes(product_.d), traits_);
    tiling_.d = Reach(
        product_.d,
        {false, row_multiple, multiple, &Margin::zero, &Margin::zero, small},
        traits_);
  }

  // Whether a block crosses the link in panels.
  static bool Sends(const Block& block, const Access& access) {
    return access.staged && block.space == Space::kHost;
  }

  void ChooseOverlap() {
    const double upload_bytes =
        (Sends(product_.a, tiling_.a) ? DistinctBytes(product_.a) : 0) +
        (Sends(product_.b, tiling_.b) ? DistinctBytes(product_.b) : 0);
    const double upload_steps = upload_bytes / step_link_bytes_;
    const double compute_steps =
        2 * Real(product_.d.elements()) * Real(k_) / step_flops_;
    if (compute_steps < 0.6 * upload_steps) {
      overlap_ = kLinkBound;
    } else if (upload_steps > 1 && compute_steps > 1.5 * upload_steps &&
               batch_ == 1 &&
               product_.d.dtype == AccumulatorOf(product_.a.dtype)) {
      overlap_ = kComputeBound;
    }
  }

  // Bytes of an input that one step may touch.
  double StepBytes(const Block& input) const {
    return input.space == Space::kDevice ? step_memory_bytes_
                                         : step_link_bytes_;
  }

  // The largest block that can still be cut into tiles of a useful size.
  void ChooseBlock() {
    const double element = Real(SizeOf(product_.a.dtype));
    const double side = std::min({512.0, std::cbrt(step_flops_ / 2),
                                  std::sqrt(step_link_bytes_ / element)});
    const double m = std::min(Real(m_), side);
    const double n = std::min(Real(n_), side);
    const double depth = std::min(
        {step_flops_ / (2 * m * n), StepBytes(product_.a) / (element * m),
         StepBytes(product_.b) / (element * n), Real(kLongestSide)});
    tiling_.depth = EvenCut(
        k_,
        Whole(std::min(
            depth,
            std::max(Real(RoundUp(CeilDiv(k_, overlap_.depth_parts), 128)),
                     2048.0))),
        tiling_.multiple);
    tiling_.rows = EvenCut(m_, kLongestSide, tiling_.row_multiple);
    tiling_.cols = EvenCut(n_, kLongestSide, tiling_.multiple);
    if (batch_ == 1) return;

    // A batch overlaps its copies block by block.
    const double link_steps = LinkBytes(product_) / step_link_bytes_;
    const double steps = std::max(
        {2 * Real(product_.d.elements()) * Real(k_) / step_flops_, link_steps,
         (DistinctBytes(product_.a) + DistinctBytes(product_.b) +
          DistinctBytes(product_.d)) /
             step_memory_bytes_,
         Real(std::min(PanelsFor(link_steps), kBatchBlocks))});
    tiling_.batch = EvenCut(
        batch_, std::min(Whole(std::ceil(Real(batch_) / steps)), kLargestBatch),
        1);
  }

  static int64_t PanelsFor(double link_steps) {
    return Whole(link_steps / kLeastPanelShare / 3);
  }

  // Returns the bytes that the windows take, without overflowing.
  double LayOutWindows() {
    const bool loops = !product_.loops.empty();
    const bool cut_batch = tiling_.batch < batch_;
    const bool cut_rows = tiling_.rows < m_;
    const bool cut_cols = tiling_.cols < n_;
    const bool cut_depth = tiling_.depth < k_;
    const int64_t rows = RoundUp(tiling_.rows, tiling_.row_multiple);
    const int64_t cols = RoundUp(tiling_.cols, tiling_.multiple);
    const int64_t depth = RoundUp(tiling_.depth, tiling_.multiple);
    double total = 0;
    const auto lay_out = [&](Access& access, DType dtype, bool batched,
                             int64_t height, int64_t width, bool changes) {
      if (!access.staged) return;
      access.matrix.leading = access.matrix.column_major ? height : width;
      access.matrix.batch_stride = batched ? height * width : 0;
      access.copies = changes ? 2 : 1;
      access.copy_bytes =
          RoundUp(Whole(Real(batched ? tiling_.batch : 1) * Real(height) *
                        Real(width) * Real(SizeOf(dtype))),
                  256);
      access.offset = total == 0 ? 0 : Whole(total);
      total += access.copies * Real(access.copy_bytes);
    };
    const bool a_batched = product_.a.stride[kBatch] != 0;
    const bool b_batched = product_.b.stride[kBatch] != 0;
    const DType sums = AccumulatorOf(product_.a.dtype);
    tiling_.sums.staged =
        product_.d.dtype != sums && (cut_depth || product_.beta != 0);
    lay_out(tiling_.a, product_.a.dtype, a_batched, rows, depth,
            loops || (cut_batch && a_batched) || cut_rows || cut_depth);
    lay_out(tiling_.b, product_.b.dtype, b_batched, depth, cols,
            loops || (cut_batch && b_batched) || cut_cols || cut_depth);
    lay_out(tiling_.d, product_.d.dtype, batch_ > 1, rows, cols,
            loops || cut_batch || cut_rows || cut_cols);
    lay_out(tiling_.sums, sums, batch_ > 1, rows, cols, false);
    tiling_.scratch_bytes = total == 0 ? 0 : Whole(total);
    return total;
  }

  // How often the inputs are sent depends on a block's rows and columns alone,
  // so its depth goes first, for as long as products stay efficient.
  bool HalveBlock() {
    const auto halve = [](int64_t& part, int64_t size, int64_t multiple) {
      if (part <= multiple) return false;
      part = EvenCut(size, RoundUp(CeilDiv(part, 2), multiple), multiple);
      return true;
    };
    const auto rows = [&] {
      return halve(tiling_.rows, m_, tiling_.row_multiple);
    };
    const auto cols = [&] { return halve(tiling_.cols, n_, tiling_.multiple); };
    const auto depth = [&] {
      return halve(tiling_.depth, k_, tiling_.multiple);
    };
    return halve(tiling_.batch, batch_, 1) ||
           (4 * tiling_.depth > std::max(tiling_.rows, tiling_.cols) &&
            depth()) ||
           (tiling_.cols >= tiling_.rows && cols()) || rows() || cols() ||
           depth();
  }

  void ChoosePanels() {
    const double batch = Real(tiling_.batch);
    const double line_bytes =
        batch * Real(tiling_.depth * SizeOf(product_.a.dtype));
    const double area = Real(tiling_.rows) * Real(tiling_.cols);
    const double d_bytes = batch * Real(SizeOf(product_.d.dtype));
    const bool sends_a = Sends(product_.a, tiling_.a);
    const bool sends_b = Sends(product_.b, tiling_.b);
    const bool sends_d = Sends(product_.d, tiling_.d);
    const double sent = (sends_a ? line_bytes * Real(tiling_.rows) : 0) +
                        (sends_b ? line_bytes * Real(tiling_.cols) : 0) +
                        (sends_d ? d_bytes * area : 0);
    const int64_t panels = tiling_.batch > 1 || traits_.is_host
                               ? 1
                               : PanelsFor(sent / step_link_bytes_);
    const auto panel = [&](const Block& input, bool sends, int64_t size,
                           int64_t most, int64_t multiple) {
      // A thin operand is not worth cutting for the other's sake.
      const bool thin =
          line_bytes * Real(size) < kLeastPanelShare * step_link_bytes_;
      const int64_t share =
          sends && !thin
              ? std::max<int64_t>(
                    RoundUp(CeilDiv(size, std::min(panels, most)), 128), 256)
              : size;
      return EvenCut(size,
                     std::min(share, Whole(StepBytes(input) / line_bytes)),
                     multiple);
    };
    tiling_.panel_rows = panel(product_.a, sends_a, tiling_.rows,
                               overlap_.row_panels, tiling_.row_multiple);
    // With a on the device, b's panels are the only ones.
    tiling_.panel_cols =
        panel(product_.b, sends_b, tiling_.cols,
              tiling_.panel_rows < tiling_.rows ? overlap_.col_panels
                                                : overlap_.row_panels,
              tiling_.multiple);
    tiling_.first_panel_rows = tiling_.panel_rows;
    tiling_.first_panel_cols = tiling_.panel_cols;
    if (overlap_.depth_parts > 1) {
      // Its few panels are too large to wait for at either end.
      tiling_.first_panel_rows = EvenCut(
          tiling_.panel_rows, std::max<int64_t>(tiling_.panel_rows / 4, 256),
          tiling_.row_multiple);
      tiling_.first_panel_cols = EvenCut(
          tiling_.panel_cols, std::max<int64_t>(tiling_.panel_cols / 4, 256),
          tiling_.multiple);
      tiling_.last_strip_tiles = sends_d ? 4 : 1;
    }
    tiling_.b_lead = overlap_.b_lead;

    double tile_area = std::min(step_flops_ / (2 * batch * Real(tiling_.depth)),
                                StepBytes(product_.d) / d_bytes);
    // Strips overlap the download by themselves; without them, tiles must.
    const bool strips = (sends_a && tiling_.panel_rows < tiling_.rows) ||
                        (sends_b && tiling_.panel_cols < tiling_.cols);
    if (sends_d && !strips)
      tile_area = std::min(
          tile_area,
          std::ceil(area / Real(std::min(panels, kBalanced.col_panels))));
    tiling_.tile_area = Whole(tile_area);
    tiling_.tile_side = Whole(step_memory_bytes_ / line_bytes);
  }

  const Product& product_;
  const DeviceTraits& traits_;
  const int64_t batch_;
  const int64_t m_;
  const int64_t n_;
  const int64_t k_;
  const double step_flops_;
  const double step_link_bytes_;
  const double step_memory_bytes_;
  Overlap overlap_ = kBalanced;
  Tiling tiling_;
};

}  // namespace

int64_t EvenCut(int64_t size, int64_t limit, int64_t multiple) {
  if (size <= std::max(limit, multiple)) return size;
  // Long cuts also fall between the library's own tiles.
  if (limit >= 1024) multiple = std::max<int64_t>(multiple, 128);
  limit = std::max(limit / multiple * multiple, multiple);
  return RoundUp(CeilDiv(size, CeilDiv(size, limit)), multiple);
}

absl::StatusOr<Tiling> ChooseTiling(const Product& product,
                                    const DeviceTraits& traits,
                                    int64_t scratch_limit) {
  Tiler tiler(product, traits);
  if (!product.multiplies()) return tiler.CutCopy();
  return tiler.CutProduct(scratch_limit);
}

}  // namespace remul::server
