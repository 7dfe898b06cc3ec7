#include <cstring>

#include "common/strided_copy.h"
#include "server/backend/cpu/kernels.h"

namespace remul::server {

void HostTransfer(const PitchedCopy& copy) {
  for (int64_t row = 0; row < copy.height; ++row) {
    std::memcpy(copy.to + row * copy.to_pitch,
                copy.from + row * copy.from_pitch, copy.width);
  }
}

void HostRepack(const StridedCopy& copy) {
  const auto& [outer, middle, inner] = copy.axes;
  for (const StridedCopy::Part& part : copy.parts) {
    if (part.from != nullptr) {
      CopyStrided(std::array{part.count, middle.size, inner.size}, copy.width,
                  part.from, std::array{outer.from, middle.from, inner.from},
                  part.to, std::array{outer.to, middle.to, inner.to});
      continue;
    }
    for (int64_t i = 0; i < part.count; ++i) {
      for (int64_t j = 0; j < middle.size; ++j) {
        for (int64_t l = 0; l < inner.size; ++l) {
          std::memset(part.to + i * outer.to + j * middle.to + l * inner.to, 0,
                      copy.width);
        }
      }
    }
  }
}

}  // namespace remul::server
