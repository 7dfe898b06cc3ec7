#include "server/executor/move.h"

#include <algorithm>
#include <limits>

#include "absl/algorithm/container.h"
#include "absl/container/inlined_vector.h"
#include "common/status_macros.h"
#include "server/executor/traffic.h"

namespace remul::server {
namespace {

// A kernel is quicker than a copy engine for shorter rows.
constexpr int64_t kLeastTransferWidth = 256;

using Axis = StridedCopy::Axis;

// Describes the copy in as few axes as will do, with `outermost` kept apart if
// it is not negative. The rest run in the order of the memory that is slower to
// reach out of order.
StridedCopy Describe(const MatrixBatch& from, const MatrixBatch& to,
                     int outermost) {
  const int64_t element = SizeOf(to.dtype);
  const auto axis_at = [&](int i) {
    return to.size[i] == 1 ? Axis{}
                           : Axis{to.size[i], from.stride[i] * element,
                                  to.stride[i] * element};
  };
  absl::InlinedVector<Axis, 3> axes;
  for (int i = kCols; i >= kBatch; --i) {
    if (i != outermost && to.size[i] > 1) axes.push_back(axis_at(i));
  }
  const auto order = from.space == Space::kHost && to.space != Space::kHost
                         ? &Axis::from
                         : &Axis::to;
  std::sort(axes.begin(), axes.end(),
            [&](const Axis& x, const Axis& y) { return x.*order < y.*order; });

  StridedCopy copy{.width = element};
  int used = 0;
  for (const Axis& axis : axes) {
    Axis& last = copy.axes[used == 0 ? 2 : 3 - used];
    if (used == 0 && axis.from == copy.width && axis.to == copy.width) {
      copy.width *= axis.size;
    } else if (used > 0 && axis.from == last.from * last.size &&
               axis.to == last.to * last.size) {
      last.size *= axis.size;
    } else {
      copy.axes[2 - used++] = axis;
    }
  }
  if (outermost >= 0) copy.axes[0] = axis_at(outermost);
  return copy;
}

bool SuitsCopyEngine(const StridedCopy& copy, const DeviceTraits& traits) {
  const Axis& rows = copy.axes[2];
  if (traits.is_host || copy.axes[1].size > 1 ||
      !WorthACopyEngine(static_cast<double>(copy.width * rows.size), traits)) {
    return false;
  }
  return rows.size == 1 ||
         (copy.width >= kLeastTransferWidth && rows.from >= copy.width &&
          std::max(rows.from, rows.to) <= std::numeric_limits<int32_t>::max());
}

// Splits a transfer wherever its host side passes from one pinned piece to the
// next.
absl::Status TransferByPieces(Device& device, Stream stream, PitchedCopy rest,
                              bool host_is_source) {
  const auto room = [&](const PitchedCopy& copy) {
    return device.traits().BytesToPieceEnd(host_is_source ? copy.from
                                                          : copy.to);
  };
  while (rest.height > 0) {
    PitchedCopy part = rest;
    if (room(rest) >= rest.width) {
      if (rest.height > 1) {
        part.height = std::min(
            rest.height,
            (room(rest) - rest.width) /
                    (host_is_source ? rest.from_pitch : rest.to_pitch) +
                1);
      }
      REMUL_RETURN_IF_ERROR(device.Transfer(stream, part));
    } else {
      part.height = 1;
      for (int64_t left = rest.width; left > 0; left -= part.width) {
        part.width = std::min(left, room(part));
        REMUL_RETURN_IF_ERROR(device.Transfer(stream, part));
        part.from += part.width;
        part.to += part.width;
      }
    }
    rest.from += part.height * rest.from_pitch;
    rest.to += part.height * rest.to_pitch;
    rest.height -= part.height;
  }
  return absl::OkStatus();
}

absl::Status MoveStack(Device& device, Stream stream, const MatrixBatch& from,
                       const MatrixBatch& to) {
  const bool gathers = from.stack != nullptr;
  const MatrixBatch& stacked = gathers ? from : to;
  const MatrixBatch& plain = gathers ? to : from;
  const int axis = stacked.stack->axis;
  const Range wanted{stacked.stack_begin, stacked.size[axis]};
  const int64_t element = SizeOf(to.dtype);

  const StridedCopy described = Describe(from, to, axis);
  const std::vector<Stack::Part>& all = stacked.stack->parts;
  auto part = absl::c_partition_point(
      all, [&](const Stack::Part& x) { return x.range.end() <= wanted.begin; });
  const auto more = [&] {
    return part != all.end() && part->range.begin < wanted.end();
  };
  while (more()) {
    StridedCopy copy = described;
    copy.axes[0].size = 0;
    absl::InlinedVector<StridedCopy::Part, StridedCopy::kMaxParts> parts;
    for (; more() && parts.size() < StridedCopy::kMaxParts; ++part) {
      const int64_t begin = std::max(part->range.begin, wanted.begin);
      const int64_t count = std::min(part->range.end(), wanted.end()) - begin;
      std::byte* apart =
          stacked.data + part->shift +
          (begin - part->range.begin) * stacked.stride[axis] * element;
      std::byte* joined =
          plain.data + (begin - wanted.begin) * plain.stride[axis] * element;
      parts.push_back(
          {gathers ? apart : joined, gathers ? joined : apart, count});
      copy.axes[0].size = std::max(copy.axes[0].size, count);
    }
    if (copy.axes[0].size == 1) copy.axes[0] = {};
    copy.parts = parts;
    REMUL_RETURN_IF_ERROR(device.Repack(stream, copy));
  }
  return absl::OkStatus();
}

absl::Status RepackOne(Device& device, Stream stream, StridedCopy copy,
                       const std::byte* from, std::byte* to) {
  const StridedCopy::Part part{from, to, copy.axes[0].size};
  copy.parts = {&part, 1};
  return device.Repack(stream, copy);
}

}  // namespace

absl::Status Move(Device& device, Stream stream, const MatrixBatch& from,
                  const MatrixBatch& to) {
  if (from.stack != nullptr || to.stack != nullptr)
    return MoveStack(device, stream, from, to);
  if (from.dtype != to.dtype)
    return device.Combine(stream, {.c = from, .d = to, .beta = 1});
  const StridedCopy copy = Describe(from, to, -1);
  const Axis& rows = copy.axes[2];
  const PitchedCopy pitched{from.data, to.data,   copy.width,
                            rows.size, rows.from, rows.to};
  if (from.space == Space::kPeer) return device.Transfer(stream, pitched);
  if (from.space != to.space && SuitsCopyEngine(copy, device.traits())) {
    return TransferByPieces(device, stream, pitched,
                            from.space == Space::kHost);
  }
  return RepackOne(device, stream, copy, from.data, to.data);
}

absl::Status Zero(Device& device, Stream stream, const MatrixBatch& matrices) {
  if (matrices.elements() == 0) return absl::OkStatus();
  return RepackOne(device, stream, Describe(matrices, matrices, -1), nullptr,
                   matrices.data);
}

}  // namespace remul::server
