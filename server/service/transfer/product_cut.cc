#include "server/service/transfer/product_cut.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace remul::server {
namespace {

// A quick link. On a slower one, the same cut still sends the fewest bytes.
constexpr double kLinkBytesPerSecond = 4e9;
constexpr double kStageSeconds = 50e-6;
// Thinner tiles waste the device, and cuts at its multiples stay aligned.
constexpr int64_t kLeastSide = 128;

// The tiles that follow one another along the axis `inner`.
class Candidate {
 public:
  Candidate(const ProductToCut& product, const CutLimits& limits, int inner)
      : product_(product),
        limits_(limits),
        k_(static_cast<int>(product.size.size()) - 1),
        m_(k_ - 2),
        n_(k_ - 1),
        inner_(inner),
        cut_{product.size, product.size} {
    for (int axis = 0; axis <= k_; ++axis) {
      if (axis != inner) cut_.order.push_back(axis);
      if (axis < m_ && axis <= inner) cut_.tile[axis] = 1;
    }
    cut_.order.push_back(inner);
    int64_t& side = cut_.tile[inner];
    side = std::min(side, kLeastSide);
    while (!Fits() && Shrink()) {
    }
    // Twice the least side is worth larger stages, up to half of the limit.
    const double staged = std::max(StagedBytes(), 1.0);
    const double more =
        std::max(static_cast<double>(limits.stage_bytes),
                 std::min(2 * staged,
                          static_cast<double>(limits.most_stage_bytes) / 2)) /
        staged;
    if (more > 1) {
      side = static_cast<int64_t>(std::min(static_cast<double>(side) * more,
                                           static_cast<double>(Size(inner))));
    }
    if (inner >= m_ && side > kLeastSide && side < Size(inner))
      side -= side % kLeastSide;
  }

  const Cut& cut() const { return cut_; }

  double Seconds() const {
    if (inner_ == k_ && Count(k_) == 1)
      return std::numeric_limits<double>::infinity();
    // What must arrive before its tiles can begin, and what arrives beside
    // them.
    double before = 0;
    double beside = 0;
    // What the device reads for each tile.
    double read = 2 * SumBytes();
    for (const auto inputs : {product_.factors, product_.terms}) {
      for (const TiledOperand& input : inputs) {
        read += input.Bytes(cut_.tile);
        if (input.array)
          (input.VariesAlong(inner_) ? beside : before) += SentBytes(input);
      }
    }
    double tiles = 1;
    for (int axis = 0; axis <= k_; ++axis) tiles *= Count(axis);
    const double device =
        product_.seconds +
        tiles * (kStageSeconds + read / limits_.memory_bytes_per_second);
    const double down = product_.d.array ? product_.d.Bytes(cut_.size) : 0;
    const double seconds =
        (before + StagedBytes() + (inner_ == k_ ? down : 0)) /
            kLinkBytesPerSecond +
        std::max(
            std::max(beside, inner_ == k_ ? 0 : down) / kLinkBytesPerSecond,
            device);
    // One that does not fit is the last resort.
    return Fits() ? seconds : 1e30 * (KeptBytes() + StagedBytes());
  }

 private:
  int64_t Size(int axis) const { return product_.size[axis]; }
  double Count(int axis) const {
    return Size(axis) == 0
               ? 1
               : static_cast<double>(CeilDiv(Size(axis), cut_.tile[axis]));
  }
  double SumBytes() const {
    if (inner_ != k_) return 0;
    return static_cast<double>(cut_.tile[m_] * cut_.tile[n_]) *
           static_cast<double>(product_.sum_bytes);
  }

  // Of the arrays that each tile moves, or else of those that are kept for it.
  // After a cut of k, the terms and d move in stages of their own.
  double ArrayBytes(bool staged) const {
    double bytes = 0;
    const auto add = [&](std::span<const TiledOperand> operands) {
      for (const TiledOperand& operand : operands) {
        if (operand.array && operand.VariesAlong(inner_) == staged)
          bytes += operand.Bytes(cut_.tile);
      }
    };
    add(product_.factors);
    if (inner_ == k_) return bytes;
    add(product_.terms);
    return bytes +
           (staged && product_.d.array ? product_.d.Bytes(cut_.tile) : 0);
  }
  double StagedBytes() const { return ArrayBytes(/*staged=*/true); }
  double KeptBytes() const { return ArrayBytes(/*staged=*/false) + SumBytes(); }
  bool KeptFits() const {
    return KeptBytes() <= static_cast<double>(limits_.kept_bytes);
  }
  bool Fits() const {
    return KeptFits() &&
           StagedBytes() <= static_cast<double>(limits_.most_stage_bytes);
  }

  // Halves the side that helps most. A shorter tile comes before a narrower one
  // while it stays efficient, since only the latter has inputs sent again.
  bool Shrink() {
    const auto halve = [&](int axis, int64_t least) {
      int64_t& side = cut_.tile[axis];
      if (side <= least) return false;
      side = side > 2 * kLeastSide ? RoundUp(CeilDiv(side, 2), kLeastSide)
                                   : CeilDiv(side, 2);
      return true;
    };
    if (KeptFits() && halve(inner_, kLeastSide / 4)) return true;
    const auto excess = [&] {
      return KeptFits() ? StagedBytes() : KeptBytes();
    };
    const bool kept_fitted = KeptFits();
    const double before = excess();
    std::pair<double, Dims> best{before, cut_.tile};
    for (int axis = 0; axis < k_; ++axis) {
      const Dims tile = cut_.tile;
      if (axis == inner_ || !halve(axis, 1)) continue;
      const double after = kept_fitted ? StagedBytes() : KeptBytes();
      // Of two that help alike, the longer side goes.
      const double score = after - static_cast<double>(tile[axis]) /
                                       static_cast<double>(tile[m_] + tile[n_]);
      if (after < before && score < best.first) best = {score, cut_.tile};
      cut_.tile = tile;
    }
    if (best.first == before) return kept_fitted && halve(inner_, 1);
    cut_.tile = best.second;
    return true;
  }

  // A box is sent anew whenever a loop outside the innermost that changes it
  // moves on.
  double SentBytes(const TiledOperand& input) const {
    double repeats = 1;
    double outer = 1;
    for (const int64_t each : cut_.order) {
      const auto axis = static_cast<int>(each);
      if (!input.VariesAlong(axis)) {
        outer *= Count(axis);
      } else if (Count(axis) > 1 || axis == inner_) {
        repeats *= std::exchange(outer, 1);
      }
    }
    return repeats * input.Bytes(cut_.size);
  }

  const ProductToCut& product_;
  const CutLimits& limits_;
  const int k_;
  const int m_;
  const int n_;
  const int inner_;
  Cut cut_;
};

}  // namespace

Cut ChooseCut(const ProductToCut& product, const CutLimits& limits) {
  const int k = static_cast<int>(product.size.size()) - 1;
  const Candidate by_rows(product, limits, k - 2);
  std::pair<double, Cut> best{by_rows.Seconds(), by_rows.cut()};
  for (int inner = 0; inner < k + (product.sum_bytes > 0 ? 1 : 0); ++inner) {
    if (product.size[inner] <= 1) continue;
    const Candidate other(product, limits, inner);
    // Rows are the most likely to be contiguous for the caller.
    if (const double seconds = 1.05 * other.Seconds(); seconds < best.first)
      best = {seconds, other.cut()};
  }
  return best.second;
}

}  // namespace remul::server
