#include "server/executor/tiling.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "common/layout.h"
#include "server/core/limits.h"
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
  // k is cut too: a short part first, so that less has to arrive before the
  // device is fully busy, and then two long ones, the last to hide the
  // download.
  bool cuts_depth;
};
constexpr Overlap kLinkBound = {16, 2, 2, false};
constexpr Overlap kBalanced = {16, 8, 1, false};
constexpr Overlap kComputeBound = {4, 4, 1, true};
constexpr int64_t kLeastLongDepth = 2048;
constexpr int64_t kBatchBlocks = 8;

// The scores that a selection has at one time. They fit a GPU's cache.
constexpr int64_t kScoreBytes = 32 * kMiB;
// It wants this many workers, each with a run of scores that is worth a list.
constexpr int64_t kSelectors = 1024;
constexpr int64_t kLeastScoresForAList = 4096;
constexpr int64_t kMostEntriesInARow = 8192;

// The host repacks element by element, far below its rate for a plain copy.
constexpr double kMostRepackedOnHost = 64 * kMiB;
constexpr int64_t kMostDeterministicScratch = 128 * kMiB;

int64_t Whole(double value) {
  return static_cast<int64_t>(std::clamp(value, 1.0, 1e18));
}
double Real(int64_t value) { return static_cast<double>(value); }

// The product as it would be with every operand packed on the host.
Product Canonical(const Product& product) {
  Product canonical = product;
  canonical.loops.clear();
  for (int role = 0; role < kRoles; ++role) {
    MatrixBatch& block = canonical[role];
    if (block.data == nullptr) continue;
    const auto [batch, rows, cols] = block.size;
    block.space = Space::kHost;
    block.stride = {batch > 1 && role != kBias ? rows * cols : 0, cols, 1};
  }
  if (!product.loops.empty()) canonical.loops.push_back({product.repeats()});
  return canonical;
}

absl::Status TooLarge(const Tiling& tiling, int64_t scratch_limit) {
  return absl::ResourceExhaustedError(
      absl::StrFormat("the smallest tile needs %d bytes of scratch but %d are "
                      "left; raise --device-memory",
                      tiling.scratch_bytes, scratch_limit));
}

class Tiler {
 public:
  Tiler(const Product& product, const DeviceTraits& traits, bool all_windowed)
      : product_(product),
        traits_(traits),
        batch_(product.d.size[kBatch]),
        m_(product.d.size[kRows]),
        n_(product.d.size[kCols]),
        k_(product.k()),
        step_flops_(
            traits.step_seconds *
            traits.FlopsPerSecond(product.a.dtype, product.options.tf32)),
        step_link_bytes_(traits.step_seconds * traits.link_bytes_per_second),
        step_memory_bytes_(traits.step_seconds *
                           traits.memory_bytes_per_second),
        tiling_{ChooseAccesses(product, traits, all_windowed)},
        always_sums_(tiling_.sums.windowed) {}

  absl::StatusOr<Tiling> Cut(int64_t scratch_limit) {
    if (product_.multiplies()) {
      ChooseOverlap();
      ChooseBlock();
    } else {
      CutCopy();
      scratch_limit = std::min(scratch_limit, 2 * kScoreBytes);
    }
    while (LayOutWindows() > Real(scratch_limit)) {
      if (!HalveBlock()) return TooLarge(tiling_, scratch_limit);
    }
    if (product_.multiplies()) ChoosePanels();
    return tiling_;
  }

 private:
  // For a product without a and b, which works in place on any layout.
  void CutCopy() {
    const double bytes =
        LinkBytes(product_) > 0 ? step_link_bytes_ : step_memory_bytes_ / 2;
    tiling_.tile_area = tiling_.tile_side =
        Whole(bytes / Real(SizeOf(product_.d.dtype)));
    tiling_.cols = EvenCut(n_, tiling_.tile_area, 1);
    tiling_.rows = EvenCut(m_, tiling_.tile_area / tiling_.cols, 1);
    tiling_.batch =
        EvenCut(batch_, tiling_.tile_area / tiling_.cols / tiling_.rows, 1);
  }

  // Whether a block crosses the link in panels.
  static bool Sends(const MatrixBatch& block, const Access& access) {
    return access.windowed && block.space == Space::kHost;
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
               batch_ == 1 && !product_.has_epilogue() &&
               product_.d.dtype == tiling_.sums.dtype) {
      overlap_ = kComputeBound;
    }
  }

  // Bytes of an operand that one step may touch.
  double StepBytes(const MatrixBatch& block, const Access& access) const {
    const double bytes =
        block.space == Space::kDevice ? step_memory_bytes_ : step_link_bytes_;
    return traits_.is_host && access.windowed
               ? std::min(bytes, kMostRepackedOnHost)
               : bytes;
  }

  // The largest block that can still be cut into tiles of a useful size.
  void ChooseBlock() {
    const double element = Real(SizeOf(product_.a.dtype));
    const double side = std::min({512.0, std::cbrt(step_flops_ / 2),
                                  std::sqrt(step_link_bytes_ / element)});
    const double m = std::min(Real(m_), side);
    const double n = std::min(Real(n_), side);
    const double depth = std::min(
        {step_flops_ / (2 * m * n),
         StepBytes(product_.a, tiling_.a) / (element * m),
         StepBytes(product_.b, tiling_.b) / (element * n), Real(kLongestSide)});
    if (overlap_.cuts_depth && k_ > kLeastLongDepth) {
      const int64_t rest = k_ - k_ / 8;
      const int64_t half =
          std::max(RoundUp(CeilDiv(rest, 2), 128), kLeastLongDepth);
      tiling_.depth =
          EvenCut(rest, std::min(Whole(depth), half), tiling_.depth_multiple);
    } else {
      tiling_.depth = EvenCut(k_, Whole(depth), tiling_.depth_multiple);
    }
    const int64_t area = product_.selects()
                             ? kScoreBytes / SizeOf(product_.d.dtype)
                             : kLongestSide * kLongestSide;
    tiling_.rows =
        EvenCut(m_, std::clamp<int64_t>(area / n_, 512, kLongestSide),
                tiling_.row_multiple);
    const int64_t rows = RoundUp(tiling_.rows, tiling_.row_multiple);
    tiling_.cols =
        EvenCut(n_, std::min(area / rows, kLongestSide), tiling_.col_multiple);
    if (batch_ == 1) return;

    // A batch overlaps its copies block by block.
    const double link_steps = LinkBytes(product_) / step_link_bytes_;
    const double steps = std::max(
        {2 * Real(product_.d.elements()) * Real(k_) / step_flops_, link_steps,
         (DistinctBytes(product_.a) + DistinctBytes(product_.b) +
          DistinctBytes(product_.d)) /
             step_memory_bytes_,
         Real(std::min(PanelsFor(link_steps), kBatchBlocks))});
    tiling_.batch =
        EvenCut(batch_,
                std::min({Whole(std::ceil(Real(batch_) / steps)), kLargestBatch,
                          area / rows / tiling_.cols}),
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
    const int64_t cols = RoundUp(tiling_.cols, tiling_.col_multiple);
    const int64_t depth = RoundUp(tiling_.depth, tiling_.depth_multiple);
    double total = 0;
    const auto lay_out = [&](Access& access, bool batched, int64_t height,
                             int64_t width, bool changes = false) {
      if (!access.windowed) return;
      access.matrix.leading = access.matrix.column_major ? height : width;
      access.matrix.batch_stride = batched ? height * width : 0;
      access.copies = changes ? 2 : 1;
      access.copy_bytes =
          RoundUp(Whole(Real(batched ? tiling_.batch : 1) * Real(height) *
                        Real(width) * Real(SizeOf(access.dtype))),
                  256);
      access.offset = total == 0 ? 0 : Whole(total);
      total += access.copies * Real(access.copy_bytes);
    };
    const auto batched = [&](Role role) {
      return product_[role].stride[kBatch] != 0;
    };
    tiling_.sums.windowed =
        always_sums_ || (cut_depth && (product_.d.dtype != tiling_.sums.dtype ||
                                       product_.has_epilogue()));
    lay_out(tiling_.a, batched(kA), rows, depth,
            loops || (cut_batch && batched(kA)) || cut_rows || cut_depth);
    lay_out(tiling_.b, batched(kB), depth, cols,
            loops || (cut_batch && batched(kB)) || cut_cols || cut_depth);
    lay_out(tiling_.d, batch_ > 1, rows, cols,
            loops || cut_batch || cut_rows || cut_cols);
    lay_out(tiling_.sums, batch_ > 1, rows, cols);
    lay_out(tiling_.bias, batched(kBias), 1, cols);
    lay_out(tiling_.row_scale, batched(kRowScale), rows, 1);
    lay_out(tiling_.col_scale, batched(kColScale), 1, cols);
    if (const int k = product_.top_k(); k > 0) {
      tiling_.lists = static_cast<int>(std::max<int64_t>(
          std::min({kSelectors / (tiling_.batch * tiling_.rows),
                    tiling_.cols / kLeastScoresForAList,
                    kMostEntriesInARow / k}),
          1));
      lay_out(tiling_.values, batch_ > 1, tiling_.rows, k);
      lay_out(tiling_.indices, batch_ > 1, tiling_.rows, k);
      lay_out(tiling_.shortlists, batch_ > 1, tiling_.rows,
              Shortlists{.k = k, .lists = tiling_.lists}.row_bytes());
    }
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
    const auto cols = [&] {
      return halve(tiling_.cols, n_, tiling_.col_multiple);
    };
    const auto depth = [&] {
      return halve(tiling_.depth, k_, tiling_.depth_multiple);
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
    const auto panel = [&](const MatrixBatch& input, const Access& access,
                           int64_t size, int64_t most, int64_t multiple) {
      // A thin operand is not worth cutting for the other's sake.
      const bool thin =
          line_bytes * Real(size) < kLeastPanelShare * step_link_bytes_;
      const int64_t share =
          Sends(input, access) && !thin
              ? std::max<int64_t>(
                    RoundUp(CeilDiv(size, std::min(panels, most)), 128), 256)
              : size;
      return EvenCut(
          size, std::min(share, Whole(StepBytes(input, access) / line_bytes)),
          multiple);
    };
    tiling_.panel_rows = panel(product_.a, tiling_.a, tiling_.rows,
                               overlap_.row_panels, tiling_.row_multiple);
    // With a on the device, b's panels are the only ones.
    tiling_.panel_cols =
        panel(product_.b, tiling_.b, tiling_.cols,
              tiling_.panel_rows < tiling_.rows ? overlap_.col_panels
                                                : overlap_.row_panels,
              tiling_.col_multiple);
    if (overlap_.cuts_depth) {
      tiling_.first_depth = RoundUp((k_ - 1) % tiling_.depth + 1, 128);
      // Its few panels are too large to wait for at the end.
      tiling_.last_strip_tiles = sends_d ? 4 : 1;
    }
    tiling_.b_lead = overlap_.b_lead;

    double tile_area = std::min(step_flops_ / (2 * batch * Real(tiling_.depth)),
                                StepBytes(product_.d, tiling_.d) / d_bytes);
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
  // Whether sums are needed however k is cut.
  const bool always_sums_;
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
  if (!product.options.deterministic || !product.multiplies())
    return Tiler(product, traits, /*all_windowed=*/false).Cut(scratch_limit);
  // Windows make all layouts alike, and their size must not depend on the load.
  const int64_t fixed_limit =
      std::min(Whole(4 * traits.step_seconds * traits.link_bytes_per_second),
               kMostDeterministicScratch);
  const Product canonical = Canonical(product);
  absl::StatusOr<Tiling> tiling =
      Tiler(canonical, traits, /*all_windowed=*/true).Cut(fixed_limit);
  if (tiling.ok() && tiling->scratch_bytes > scratch_limit)
    return TooLarge(*tiling, scratch_limit);
  return tiling;
}

}  // namespace remul::server
