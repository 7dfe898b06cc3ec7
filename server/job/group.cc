#include "server/job/group.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "common/layout.h"
#include "server/backend/product_group.h"

namespace remul::server {
namespace {

// The share of the library's rate that the kernel reaches.
constexpr double kEfficiency = 0.25;
// One worker takes this long for each byte of a row of a.
constexpr double kSecondsPerDepthByte = 8e-9;

// Those on the host are sent whole, so they must have no gaps.
bool CanRead(const MatrixBatch& matrix) {
  const std::optional<int32_t> leading = LeadingOf(matrix);
  return leading &&
         (matrix.space == Space::kDevice ||
          std::abs(*leading) == matrix.size[*leading > 0 ? kCols : kRows]);
}

}  // namespace

std::optional<int32_t> LeadingOf(const MatrixBatch& matrix) {
  for (const auto& [outer, inner] :
       {std::pair(kRows, kCols), std::pair(kCols, kRows)}) {
    const int64_t leading =
        matrix.size[outer] == 1 ? matrix.size[inner] : matrix.stride[outer];
    if ((matrix.size[inner] == 1 || matrix.stride[inner] == 1) && leading > 0 &&
        leading <= std::numeric_limits<int32_t>::max())
      return static_cast<int32_t>(outer == kRows ? leading : -leading);
  }
  return std::nullopt;
}

int64_t StagedBytes(const MatrixBatch& matrix) {
  if (matrix.space == Space::kDevice) return 0;
  return RoundUp(matrix.elements() * SizeOf(matrix.dtype), 256);
}

double SecondsInGroup(const Matmul& product, const DeviceTraits& traits) {
  const MatmulInputs& inputs = product.inputs;
  const auto padded = [](int64_t size) {
    return static_cast<double>(RoundUp(size, ProductGroup::kTileSide));
  };
  const auto [batch, m, n] = inputs.size();
  const auto k = static_cast<double>(inputs.k());
  const auto element = static_cast<double>(SizeOf(inputs.a.dtype));
  return std::max(2 * padded(m) * padded(n) * padded(inputs.k()) /
                      (kEfficiency * traits.FlopsPerSecond(inputs.a.dtype)),
                  static_cast<double>(m + n) * k * element /
                      traits.memory_bytes_per_second);
}

double LeastGroupSeconds(const Matmul& product) {
  const MatrixBatch& a = product.inputs.a;
  return static_cast<double>(a.size[kCols]) *
         static_cast<double>(SizeOf(a.dtype)) * kSecondsPerDepthByte;
}

bool SuitsGroup(const Matmul& product, const DeviceTraits& traits,
                int64_t scratch_bytes) {
  const MatmulInputs& inputs = product.inputs;
  const DType type = inputs.a.dtype;
  const std::optional<MatrixBatch>& bias = inputs.bias;
  if (SizeOf(type) == 1 || IsComplex(type) || !product.loops.empty() ||
      inputs.a.size[kBatch] > 1 || !inputs.options.may_be_joined() ||
      inputs.c || inputs.row_scale || inputs.col_scale ||
      (bias && (bias->dtype != inputs.result_type ||
                (bias->size[kCols] > 1 && bias->stride[kCols] != 1) ||
                (bias->size[kRows] > 1 && bias->stride[kRows] != 0))) ||
      !CanRead(inputs.a) || !CanRead(inputs.b) ||
      LeadingOf(product.d).value_or(0) <= 0)
    return false;
  // Above these, launches are a small part of its time, and the library and the
  // copy engines are quicker.
  const int64_t staged = StagedBytes(product);
  const auto sent = static_cast<double>(staged + StagedBytes(product.d));
  return SecondsInGroup(product, traits) <= 2 * traits.launch_seconds &&
         sent / traits.link_bytes_per_second <= 8 * traits.launch_seconds &&
         LeastGroupSeconds(product) <= traits.step_seconds / 4 &&
         staged <= scratch_bytes / 8;
}

}  // namespace remul::server
