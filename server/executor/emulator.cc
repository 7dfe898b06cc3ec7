#include "server/executor/emulator.h"

#include <algorithm>
#include <utility>

#include "common/layout.h"
#include "common/status_macros.h"
#include "server/backend/emulation.h"
#include "server/executor/tiles/tiling.h"
#include "server/store/split_cache.h"

namespace remul::server {
namespace {

// Tensor cores truncate as they sum, so k is cut into runs that are added
// outside them. Longer ones would be less exact than plain f32.
constexpr int64_t kLongestRun = 832;
// The products' m and n are multiples of this, so that plans are reused.
constexpr int64_t kLineMultiple = 64;
constexpr double kLeastSpeedup = 1.15;

int64_t PaddedDepth(int64_t k) { return RoundUp(k, Splitting::kDepthMultiple); }

// With two runs or more, the tensor cores use up only half of the error bound.
int64_t RunLength(int64_t k) {
  return PaddedDepth(CeilDiv(k, std::max<int64_t>(CeilDiv(k, kLongestRun), 2)));
}

// The rows of a, or the columns of b as rows. A broadcast is one matrix.
MatrixBatch LinesOf(MatrixBatch matrices, bool of_b) {
  if (matrices.stride[kBatch] == 0) matrices.size[kBatch] = 1;
  if (of_b) {
    std::swap(matrices.size[kRows], matrices.size[kCols]);
    std::swap(matrices.stride[kRows], matrices.stride[kCols]);
  }
  return matrices;
}

// Where the ranges and the halves of an operand's lines lie. A line of a is its
// highs and then its lows, and one of b the other way round, so that the
// product of two whole lines is the sum of both mixed terms.
class HalvesLayout {
 public:
  explicit HalvesLayout(const std::array<int64_t, 3>& size)
      : batch_(size[kBatch]),
        depth_(PaddedDepth(size[kCols])),
        // The spare lines hold anything, and reach only the padding of the
        // sums.
        lines_(size[kRows] + kLineMultiple),
        range_bytes_(
            RoundUp(batch_ * size[kRows] * int64_t{sizeof(LineRange)}, 256)) {}

  int64_t bytes() const {
    return range_bytes_ + batch_ * batch_stride() * SizeOf(DType::kF16);
  }
  int64_t pitch() const { return 2 * depth_; }
  int64_t batch_stride() const { return lines_ * pitch(); }
  GemmShape::Matrix matrix(bool of_b) const {
    return {of_b, pitch(), batch_ > 1 ? batch_stride() : 0};
  }

  LineRanges Ranges(std::byte* start, int64_t line) const {
    return {reinterpret_cast<LineRange*>(start) + line * batch_, batch_};
  }
  std::byte* Halves(std::byte* start, int64_t line, bool second) const {
    return start + range_bytes_ +
           (line * pitch() + (second ? depth_ : 0)) * SizeOf(DType::kF16);
  }

 private:
  const int64_t batch_;
  const int64_t depth_;
  const int64_t lines_;
  const int64_t range_bytes_;
};

}  // namespace

double EmulatedBlock::Speedup(const DeviceTraits& traits) const {
  if (traits.is_host || k < kLeastDepth) return 1;
  const double memory_rate = traits.memory_bytes_per_second;
  const double a_elements = Real(a.batched ? batch : 1) * Real(m) * Real(k);
  const double b_elements = Real(b.batched ? batch : 1) * Real(n) * Real(k);
  const double reading = 4 * (a_elements + b_elements) / memory_rate;
  const double plain =
      std::max(2 * Real(batch) * Real(m) * Real(n) * Real(k) / traits.f32_flops,
               reading);

  // A GPU stays below its peak under such a load.
  constexpr double kEfficiency = 0.8;
  const double sums = Real(batch) * Real(RoundUp(m, kLineMultiple)) *
                      Real(RoundUp(n, kLineMultiple));
  const double runs = Real(CeilDiv(k, RunLength(k)));
  const double products = std::max(
      6 * sums * Real(k) / (kEfficiency * traits.half_flops), 1.5 * reading);
  // Each run reads and writes the sums, about half of it beside its arithmetic.
  // A split reads its numbers twice.
  const double passes =
      (sums * (12 + 4 * runs) + (a.kept ? 0 : 12) * a_elements +
       (b.kept ? 0 : 12) * b_elements) /
      memory_rate;
  const double launches = runs + 1 + (a.kept ? 0 : 2) + (b.kept ? 0 : 2);
  const double speedup =
      plain / (products + passes + launches * traits.launch_seconds / 2);
  return speedup >= kLeastSpeedup ? speedup : 1;
}

int64_t EmulatedBlock::scratch_bytes() const {
  // No scratch is nearly so large, and below it nothing overflows.
  constexpr int64_t kTooLarge = int64_t{1} << 50;
  if (Real(batch) * (Real(m) * Real(n) + Real(m + n) * Real(k)) > kTooLarge)
    return kTooLarge;
  return HalvesLayout({a.batched ? batch : 1, m, k}).bytes() +
         HalvesLayout({b.batched ? batch : 1, n, k}).bytes() +
         batch * RoundUp(m, kLineMultiple) * RoundUp(n, kLineMultiple) *
             SizeOf(DType::kF32);
}

absl::Status Emulator::Gemm(Device& device, PlanCache& plans, Stream stream,
                            const EmulatedTile& tile, std::byte* scratch) {
  const MatrixBatch a_lines = LinesOf(tile.a.on_device, /*of_b=*/false);
  const MatrixBatch b_lines = LinesOf(tile.b.on_device, /*of_b=*/true);
  const HalvesLayout a_layout(a_lines.size);
  const HalvesLayout b_layout(b_lines.size);
  REMUL_ASSIGN_OR_RETURN(std::byte* const a,
                         Split(device, stream, tile.a, false, scratch));
  // b's halves follow a's, so they are lost when those change their size.
  std::byte* const b_scratch = scratch + a_layout.bytes();
  if (b_offset_ != a_layout.bytes()) sides_[1].lines = 0;
  b_offset_ = a_layout.bytes();
  REMUL_ASSIGN_OR_RETURN(std::byte* const b,
                         Split(device, stream, tile.b, true, b_scratch));

  const Range rows = tile.a.lines;
  const Range cols = tile.b.lines;
  const int64_t m = RoundUp(rows.size, kLineMultiple);
  const int64_t n = RoundUp(cols.size, kLineMultiple);
  const MatrixBatch sums{.data = b_scratch + b_layout.bytes(),
                         .size = tile.d.size,
                         .stride = {m * n, n, 1}};
  const auto multiply = [&](const std::byte* x, const std::byte* y, int64_t k,
                            double alpha, double beta) -> absl::Status {
    const GemmShape shape{
        .types = {DType::kF16, DType::kF16, DType::kF32},
        .batch = tile.d.size[kBatch],
        .m = m,
        .n = n,
        .k = k,
        .a = a_layout.matrix(false),
        .b = b_layout.matrix(true),
        .d = {false, n, m * n},
        .deterministic = tile.deterministic,
        .workspace_bytes = WorkspaceBytes(device.traits(), tile.deterministic)};
    // One token could not name the algorithms of several shapes.
    AlgorithmChoice choice;
    REMUL_ASSIGN_OR_RETURN(const PlanCache::Planned planned,
                           plans.Get(shape, {.algorithm = 0}, choice));
    return device.Gemm(stream, *planned.plan, {x, y, sums.data, alpha, beta});
  };
  const std::byte* const a_high = a_layout.Halves(a, rows.begin, false);
  const std::byte* const b_high = b_layout.Halves(b, cols.begin, true);
  REMUL_RETURN_IF_ERROR(multiply(a_high, b_layout.Halves(b, cols.begin, false),
                                 a_layout.pitch(), 1 / kLowScale, 0));
  const int64_t depth = PaddedDepth(a_lines.size[kCols]);
  const int64_t run = RunLength(a_lines.size[kCols]);
  for (int64_t at = 0; at < depth; at += run) {
    const int64_t bytes = at * SizeOf(DType::kF16);
    REMUL_RETURN_IF_ERROR(multiply(a_high + bytes, b_high + bytes,
                                   std::min(run, depth - at), 1, 1));
  }
  return device.Unscale(stream,
                        {.a_lines = a_lines.Slice(kRows, rows),
                         .b_lines = b_lines.Slice(kRows, cols),
                         .a_ranges = a_layout.Ranges(a, rows.begin),
                         .b_ranges = b_layout.Ranges(b, cols.begin),
                         .sums = sums,
                         .d = tile.d,
                         .alpha = static_cast<float>(tile.alpha.real()),
                         .beta = static_cast<float>(tile.beta.real()),
                         .bias = reinterpret_cast<const float*>(tile.bias),
                         .activation = tile.activation});
}

absl::StatusOr<std::byte*> Emulator::Split(Device& device, Stream stream,
                                           const EmulatedTile::Operand& operand,
                                           bool of_b, std::byte* scratch) {
  const MatrixBatch lines = LinesOf(operand.on_device, of_b);
  const HalvesLayout layout(lines.size);
  Side& side = sides_[of_b ? 1 : 0];
  if (const MatrixBatch source = LinesOf(operand.source, of_b);
      side.source != source) {
    side = {source};
    // A stack lies in several tensors.
    if (operand.stored != nullptr && source.stack == nullptr) {
      if (auto kept = operand.stored->Find(source, of_b, layout.bytes()))
        side.kept = held_.insert(std::move(kept)).first->get();
    }
  }
  KeptSplit* const kept = side.kept;
  if (kept != nullptr && kept->stream != stream && kept->lines > 0)
    REMUL_RETURN_IF_ERROR(device.Wait(stream, kept->stream, kept->mark));
  std::byte* const start =
      kept != nullptr ? kept->memory->buffer().data() : scratch;
  int64_t& done = kept != nullptr ? kept->lines : side.lines;
  if (done >= operand.lines.end()) return start;

  REMUL_RETURN_IF_ERROR(device.Split(
      stream, {.lines = lines.Slice(kRows, {done, operand.lines.end() - done}),
               .ranges = layout.Ranges(start, done),
               .high = layout.Halves(start, done, of_b),
               .low = layout.Halves(start, done, !of_b),
               .pitch = layout.pitch(),
               .batch_stride = layout.batch_stride()}));
  if (kept != nullptr) {
    REMUL_ASSIGN_OR_RETURN(kept->mark, device.Record(stream));
    kept->stream = stream;
  }
  done = operand.lines.end();
  return start;
}

}  // namespace remul::server
