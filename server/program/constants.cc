#include "server/program/constants.h"

#include <algorithm>
#include <limits>

#include "absl/algorithm/container.h"

namespace remul::server {
namespace {

// Each packed constant starts at a multiple of this many elements.
constexpr int64_t kPackedAlignment = 128;
// More than any device holds, and few enough that no sum overflows.
constexpr int64_t kMostElements = int64_t{1} << 56;

// `packed` is null if it has the part already.
void AddPart(Program::Packed* packed, const Program::Packed::Part& part) {
  if (packed != nullptr && part.size[0] > 0 && part.size[1] > 0)
    packed->parts.push_back(part);
}

}  // namespace

Location ConstantPlacer::PlaceRows(int constant) {
  const auto& [layout, stored] = constants_[constant];
  const bool table = layout.rank() == 2;
  const int64_t width = layout.shape().back();
  if (stored && (width == 1 || stored->matrix.stride[kCols] == 1))
    return InPlace(constant, table ? stored->matrix.stride[kRows] : 0);
  const int64_t pitch =
      width < RowPass::kPadding ? width : RoundUp(width, RowPass::kPadding);
  const int64_t rows = table ? layout.shape()[0] : 1;
  auto [location, packed] =
      Pack(Form::kRows, {constant}, layout.dtype(), rows, pitch);
  AddPart(packed, {constant, location.offset, {rows, width}, {pitch, 1}});
  if (!table) location.pitch = 0;
  return location;
}

ConstantPlacer::Weight ConstantPlacer::PlaceWeight(
    std::span<const Columns> parts) {
  const auto& [first, stored] = constants_[parts[0].weight];
  const DType dtype = first.dtype();
  std::vector<int64_t> weights;
  int64_t n = 0;
  for (const Columns& part : parts) {
    weights.push_back(part.weight);
    n += WidthOf(part);
  }
  const int64_t k = first.shape()[0];
  const int64_t padded_k = Padded(k, dtype);
  const int64_t padded_n = Padded(n, dtype);
  if (stored && parts.size() == 1) {
    const MatrixBatch& matrix = stored->matrix;
    const bool column_major = matrix.stride[kCols] != 1;
    const int64_t leading = matrix.stride[column_major ? kCols : kRows];
    if ((!column_major || matrix.stride[kRows] == 1) &&
        leading >= (column_major ? padded_k : padded_n) &&
        leading <= std::numeric_limits<int32_t>::max() &&
        Padded(leading, dtype) == leading &&
        Padded(stored->offset, dtype) == stored->offset &&
        padded_k - k <= matrix.margin[kRows].zero &&
        padded_n - n <= matrix.margin[kCols].readable)
      return {InPlace(parts[0].weight, leading), column_major};
  }
  // In the order that it has, so that the copy need not transpose.
  const bool column_major = first.strides()[0] < first.strides()[1];
  const auto [location, packed] =
      Pack(Form::kWeight, weights, dtype, column_major ? padded_n : padded_k,
           column_major ? padded_k : padded_n);
  const std::array strides = column_major ? std::array{int64_t{1}, padded_k}
                                          : std::array{padded_n, int64_t{1}};
  int64_t offset = location.offset;
  for (const Columns& part : parts) {
    AddPart(packed, {part.weight, offset, {k, WidthOf(part)}, strides});
    offset += WidthOf(part) * strides[1];
  }
  AddPart(packed, {std::nullopt, offset, {k, padded_n - n}, strides});
  AddPart(packed, {std::nullopt,
                   location.offset + k * strides[0],
                   {padded_k - k, padded_n},
                   strides});
  return {location, column_major};
}

Location ConstantPlacer::PlaceBias(std::span<const Columns> parts) {
  const auto biased = absl::c_find_if(
      parts, [](const Columns& part) { return part.bias.has_value(); });
  if (biased == parts.end()) return {};
  const auto& [first, stored] = constants_[*biased->bias];
  std::vector<int64_t> biases;
  int64_t n = 0;
  for (const Columns& part : parts) {
    biases.push_back(part.bias ? *part.bias : -WidthOf(part));
    n += WidthOf(part);
  }
  const int64_t padded_n =
      Padded(n, constants_[parts[0].weight].layout.dtype());
  if (stored && first.shape()[0] == padded_n &&
      stored->matrix.stride[kCols] == 1 &&
      Padded(stored->offset, first.dtype()) == stored->offset)
    return InPlace(*biased->bias, 0);
  biases.push_back(padded_n);
  const auto [location, packed] =
      Pack(Form::kBias, biases, first.dtype(), 1, padded_n);
  int64_t offset = location.offset;
  for (const Columns& part : parts) {
    AddPart(packed, {part.bias, offset, {1, WidthOf(part)}, {0, 1}});
    offset += WidthOf(part);
  }
  AddPart(packed, {std::nullopt, offset, {1, padded_n - n}, {0, 1}});
  return location;
}

Location ConstantPlacer::InPlace(int constant, int64_t pitch) {
  const auto [found, added] = stored_buffers_.try_emplace(constant);
  if (added) {
    found->second =
        AddBuffer(Buffer::Area::kStored, std::ssize(program_.stored));
    program_.stored.push_back(constant);
  }
  const auto& [layout, stored] = constants_[constant];
  return {found->second, layout.dtype(), stored->offset, pitch};
}

std::pair<Location, Program::Packed*> ConstantPlacer::Pack(
    Form form, std::vector<int64_t> key, DType dtype, int64_t rows,
    int64_t pitch) {
  const auto [found, added] = packed_.try_emplace({form, std::move(key)});
  if (!added) return {found->second, nullptr};
  const int64_t index = absl::c_find_if(program_.packed,
                                        [&](const Program::Packed& other) {
                                          return other.dtype == dtype;
                                        }) -
                        program_.packed.begin();
  if (index == std::ssize(program_.packed)) {
    program_.packed.push_back({dtype});
    packed_buffers_.push_back(AddBuffer(Buffer::Area::kPacked, index));
  }
  Program::Packed& packed = program_.packed[index];
  found->second = {packed_buffers_[index], dtype, packed.elements, pitch};
  packed.elements = std::min(
      kMostElements, packed.elements + RoundUp(rows * pitch, kPackedAlignment));
  return {found->second, &packed};
}

int ConstantPlacer::AddBuffer(Buffer::Area area, int64_t index) {
  program_.buffers.push_back({area, index});
  return static_cast<int>(program_.buffers.size()) - 1;
}

}  // namespace remul::server
