#include "server/executor/traffic.h"

#include <algorithm>

namespace remul::server {
namespace {

// What a read of one element costs at least, on a device and across a link.
constexpr int64_t kDeviceLineBytes = 32;
constexpr int64_t kHostLineBytes = 64;

}  // namespace

double DistinctBytes(const MatrixBatch& matrices) {
  const int64_t count =
      matrices.stride[kBatch] == 0 ? 1 : matrices.size[kBatch];
  return static_cast<double>(count * matrices.size[kRows] *
                             matrices.size[kCols] * SizeOf(matrices.dtype));
}

double VectorBytes(const MatrixBatch& vector) {
  int64_t bytes = SizeOf(vector.dtype);
  for (const int axis : {kBatch, kRows, kCols})
    bytes *= vector.stride[axis] == 0 ? 1 : vector.size[axis];
  return static_cast<double>(bytes);
}

double Spread(const MatrixBatch& matrices) {
  const int64_t line =
      (matrices.space == Space::kDevice ? kDeviceLineBytes : kHostLineBytes) /
      SizeOf(matrices.dtype);
  // The elements in a row without a gap, and the stride from one run to the
  // next.
  int64_t run = 1;
  while (run < line) {
    int next = -1;
    for (const int axis : {kBatch, kRows, kCols}) {
      if (matrices.size[axis] > 1 && matrices.stride[axis] >= run &&
          (next < 0 || matrices.stride[axis] < matrices.stride[next]))
        next = axis;
    }
    if (next < 0) break;
    if (matrices.stride[next] > run)
      return static_cast<double>(std::min(matrices.stride[next], line)) /
             static_cast<double>(run);
    run *= matrices.size[next];
  }
  return 1;
}

double PassSeconds(const MatrixBatch& matrices, const DeviceTraits& traits) {
  return DistinctBytes(matrices) * Spread(matrices) /
         (matrices.space == Space::kDevice ? traits.memory_bytes_per_second
                                           : traits.link_bytes_per_second);
}

double CombineSeconds(Activation activation, const DeviceTraits& traits) {
  // The host does it on one thread, and a GPU at the speed of its memory.
  if (!traits.is_host) return 0;
  return activation == Activation::kGelu || activation == Activation::kSilu
             ? 15e-9
             : 2e-9;
}

bool WorthACopyEngine(double bytes, const DeviceTraits& traits) {
  return bytes / traits.link_bytes_per_second >= traits.step_seconds / 256;
}

}  // namespace remul::server
