#include "server/executor/tiles/tiling.h"

#include <bit>

#include "absl/strings/str_format.h"
#include "common/layout.h"

namespace remul::server {

int64_t EvenCut(int64_t size, int64_t limit, int64_t multiple) {
  if (size <= std::max(limit, multiple)) return size;
  // Long cuts also fall between the library's own tiles.
  if (limit >= 1024) multiple = std::max<int64_t>(multiple, 128);
  limit = std::max(limit / multiple * multiple, multiple);
  return RoundUp(CeilDiv(size, CeilDiv(size, limit)), multiple);
}

Tiling SingleTileBlocks(const std::array<int64_t, 3>& size, int64_t elements,
                        int64_t most_cols) {
  Tiling tiling;
  tiling.tile_area = tiling.tile_side = elements;
  tiling.cols = EvenCut(size[kCols], std::min(elements, most_cols), 1);
  tiling.rows = EvenCut(size[kRows], elements / tiling.cols, 1);
  tiling.batch = EvenCut(size[kBatch], elements / tiling.cols / tiling.rows, 1);
  return tiling;
}

uint64_t SizeClass(std::initializer_list<int64_t> sizes) {
  uint64_t key = 0;
  for (const int64_t size : sizes)
    key = key * 64 + std::bit_width(static_cast<uint64_t>(size));
  return key;
}

absl::Status TooLittleScratch(int64_t needed, int64_t scratch_limit) {
  return absl::ResourceExhaustedError(
      absl::StrFormat("the smallest tile needs %d bytes of scratch but %d are "
                      "left; raise --device-memory",
                      needed, scratch_limit));
}

}  // namespace remul::server
