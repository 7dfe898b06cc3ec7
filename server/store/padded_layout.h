#ifndef REMUL_SERVER_STORE_PADDED_LAYOUT_H_
#define REMUL_SERVER_STORE_PADDED_LAYOUT_H_

#include <array>
#include <cstdint>
#include <optional>

#include "common/layout.h"
#include "server/core/matrix_batch.h"

namespace remul::server {

// Where the elements of a view lie in a buffer, counted in elements.
struct Placement {
  int64_t offset = 0;
  Dims strides;
  // For the view's last axis but one, and its last.
  std::array<Margin, 2> margins = {};
};

// How a stored tensor lies in device memory: as rows along its last axis, each
// padded to the device's alignment, with a few more rows after them. Products
// of odd sizes then run in place at full speed. Short axes are left alone,
// because padding would multiply their size.
class PaddedLayout {
 public:
  // `layout` is packed. With `zero_tail`, the rows after the last are zero;
  // the padding of a row always is.
  PaddedLayout(const Layout& layout, int64_t alignment, bool zero_tail);

  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  int64_t pitch() const { return pitch_; }
  int64_t padded_rows() const { return padded_rows_; }
  bool zero_tail() const { return zero_tail_; }
  // Without and with the rows after the last.
  int64_t used_bytes() const { return rows_ * pitch_ * element_bytes_; }
  int64_t bytes() const { return padded_rows_ * pitch_ * element_bytes_; }

  // `view` is not empty and lies within the packed tensor. Gives nothing if it
  // runs over the ends of padded rows, so that no strides describe it.
  std::optional<Placement> Place(const Layout& view) const;

 private:
  int64_t element_bytes_;
  int64_t cols_;
  int64_t rows_;
  int64_t pitch_;
  int64_t padded_rows_;
  bool zero_tail_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_PADDED_LAYOUT_H_
