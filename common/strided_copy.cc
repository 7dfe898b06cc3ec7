#include "common/strided_copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "absl/container/inlined_vector.h"

namespace remul {
namespace {

struct Axis {
  int64_t size = 1;
  int64_t from = 0;
  int64_t to = 0;
};

// Copies in squares that stay in the cache, so that a transpose is quick too.
// `kBytes` is `run` where that is known at compile time, else 0.
template <int kBytes>
void CopyPlane(Axis outer, Axis inner, int64_t run, const std::byte* from,
               std::byte* to) {
  constexpr int64_t kSide = 32;
  for (int64_t i0 = 0; i0 < outer.size; i0 += kSide) {
    for (int64_t j0 = 0; j0 < inner.size; j0 += kSide) {
      for (int64_t i = i0; i < std::min(i0 + kSide, outer.size); ++i) {
        for (int64_t j = j0; j < std::min(j0 + kSide, inner.size); ++j) {
          std::memcpy(to + i * outer.to + j * inner.to,
                      from + i * outer.from + j * inner.from,
                      kBytes != 0 ? kBytes : run);
        }
      }
    }
  }
}

// `axes` is innermost first and has two entries or more.
void CopyAxes(std::span<const Axis> axes, int64_t run, const std::byte* from,
              std::byte* to) {
  if (axes.size() > 2) {
    const Axis outer = axes.back();
    for (int64_t i = 0; i < outer.size; ++i) {
      CopyAxes(axes.first(axes.size() - 1), run, from + i * outer.from,
               to + i * outer.to);
    }
    return;
  }
  const auto copy = run == 1    ? CopyPlane<1>
                    : run == 2  ? CopyPlane<2>
                    : run == 4  ? CopyPlane<4>
                    : run == 8  ? CopyPlane<8>
                    : run == 16 ? CopyPlane<16>
                                : CopyPlane<0>;
  copy(axes[1], axes[0], run, from, to);
}

}  // namespace

void CopyStrided(std::span<const int64_t> shape, int64_t element_bytes,
                 const std::byte* source,
                 std::span<const int64_t> source_strides,
                 std::byte* destination,
                 std::span<const int64_t> destination_strides) {
  absl::InlinedVector<Axis, 8> axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 0) return;
    if (shape[i] > 1)
      axes.push_back({shape[i], source_strides[i], destination_strides[i]});
  }
  std::sort(axes.begin(), axes.end(), [](const Axis& a, const Axis& b) {
    return std::abs(a.to) < std::abs(b.to);
  });
  int64_t run = element_bytes;
  while (!axes.empty() && axes[0].from == run && axes[0].to == run) {
    run *= axes[0].size;
    axes.erase(axes.begin());
  }
  if (axes.size() < 2) axes.resize(2);
  // A square's other side is the axis along which the source is densest.
  const auto densest = std::min_element(
      axes.begin() + 1, axes.end(), [](const Axis& a, const Axis& b) {
        return std::abs(a.from) < std::abs(b.from);
      });
  if (std::abs(densest->from) < std::abs(axes[0].from))
    std::rotate(axes.begin() + 1, densest, densest + 1);
  CopyAxes(axes, run, source, destination);
}

}  // namespace remul
