#include "server/store/padded_layout.h"

#include <algorithm>

namespace remul::server {
namespace {

constexpr int64_t kShortestPadded = 64;

int64_t Padded(int64_t size, int64_t multiple) {
  return size < kShortestPadded ? size : RoundUp(size, multiple);
}

}  // namespace

PaddedLayout::PaddedLayout(const Layout& layout, int64_t alignment,
                           bool zero_tail)
    : element_bytes_(SizeOf(layout.dtype())),
      cols_(layout.rank() < 2 ? 1
                              : std::max<int64_t>(layout.shape().back(), 1)),
      rows_(layout.elements() / cols_),
      pitch_(Padded(cols_, CeilDiv(alignment, element_bytes_))),
      padded_rows_(Padded(rows_, CeilDiv(alignment, element_bytes_))),
      zero_tail_(zero_tail) {}

std::optional<Placement> PaddedLayout::Place(const Layout& view) const {
  int64_t last_row = view.offset() / cols_;
  int64_t last_col = view.offset() % cols_;
  Placement placement{last_row * pitch_ + last_col};
  int row_axes = 0;
  int col_axes = 0;
  for (int i = 0; i < view.rank(); ++i) {
    const int64_t steps = view.shape()[i] - 1;
    const int64_t down = steps == 0 ? 0 : view.strides()[i] / cols_;
    const int64_t across = steps == 0 ? 0 : view.strides()[i] % cols_;
    last_row += down * steps;
    last_col += across * steps;
    row_axes += down != 0 ? 1 : 0;
    col_axes += across != 0 ? 1 : 0;
    placement.strides.push_back(down * pitch_ + across);
  }
  if (last_col >= cols_) {
    if (pitch_ != cols_) return std::nullopt;
    return placement;
  }
  for (int i = std::max(view.rank() - 2, 0); i < view.rank(); ++i) {
    Margin& margin = placement.margins[i + 2 - view.rank()];
    if (placement.strides[i] == pitch_) {
      margin.readable = padded_rows_ - 1 - last_row;
      if (zero_tail_ && row_axes == 1 && last_row == rows_ - 1)
        margin.zero = margin.readable;
    } else if (placement.strides[i] == 1) {
      margin.readable = pitch_ - 1 - last_col;
      if (col_axes == 1 && last_col == cols_ - 1) margin.zero = margin.readable;
    }
  }
  return placement;
}

}  // namespace remul::server
