#include "server/service/index/segments.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "common/status_macros.h"

namespace remul::server {
namespace {

constexpr int64_t kRowMultiple = SegmentRef::kRowMultiple;
constexpr int64_t kLeastSegmentBytes = 64 * kKiB;
// A compaction moves one segment, and needs room for it. So a segment has at
// most so many bytes, and such a share of what the index could have.
constexpr int64_t kMostSegmentBytes = 256 * kMiB;
constexpr int64_t kLeastSegmentsInAll = 32;

// In rows, on one device.
struct Usage {
  int64_t held = 0;
  int64_t room = 0;
  int64_t most_in_segment = 0;
};

int64_t WholeTiles(int64_t rows) { return rows / kRowMultiple * kRowMultiple; }

std::vector<Usage> UsageByDevice(const Store& store, Tenant tenant,
                                 const StoredIndex& index) {
  std::vector<Usage> devices(store.heaps.size());
  for (const auto& segment : index.table->segments)
    devices[segment->device()].held += segment->capacity();
  const int64_t row_bytes = RowBytes(index.format);
  for (size_t i = 0; i < devices.size(); ++i) {
    auto& [held, room, most_in_segment] = devices[i];
    room = WholeTiles(std::clamp<int64_t>(
        store.heaps[i]->TensorRoomByEvicting(tenant) / row_bytes, 0,
        SearchStep::kMostPositions - held));
    most_in_segment =
        std::max(WholeTiles(std::min(kMostSegmentBytes / row_bytes,
                                     (held + room) / kLeastSegmentsInAll)),
                 kRowMultiple);
  }
  return devices;
}

absl::StatusOr<std::shared_ptr<StoredTensor>> NewMatrix(
    DType dtype, std::array<int64_t, 2> shape, Tenant tenant,
    DeviceHeap& heap) {
  REMUL_ASSIGN_OR_RETURN(Layout layout, Layout::Create(dtype, shape));
  auto tensor = std::make_shared<StoredTensor>(std::move(layout), 1);
  REMUL_RETURN_IF_ERROR(tensor->Allocate(tenant, heap));
  return tensor;
}

}  // namespace

int64_t RoomInRows(const Store& store, Tenant tenant,
                   const StoredIndex& index) {
  int64_t room = 0;
  int64_t largest = 0;
  for (const Usage& device : UsageByDevice(store, tenant, index)) {
    room += device.room;
    largest = std::max(largest, device.most_in_segment);
  }
  int64_t spare = 0;
  for (const auto& segment : index.table->segments) {
    spare += segment->capacity() - segment->size();
    largest = std::max(largest, segment->capacity());
  }
  return spare + std::max<int64_t>(room - largest, 0);
}

absl::StatusOr<std::unique_ptr<Segment>> NewSegment(Store& store, Tenant tenant,
                                                    const StoredIndex& index,
                                                    int64_t expected) {
  const std::vector<Usage> devices = UsageByDevice(store, tenant, index);
  const auto chosen =
      std::ranges::min_element(devices, {}, [](const Usage& device) {
        return std::pair(device.room == 0, device.held);
      });
  // Of the devices that can take more.
  int64_t count = 0;
  int64_t held = 0;
  int64_t room = 0;
  for (const Usage& device : devices) {
    if (device.room == 0 && &device != &*chosen) continue;
    ++count;
    held += device.held;
    room += device.room;
  }
  const IndexFormat& format = index.format;
  // Growing by a share of the size keeps the segments few.
  const int64_t spare =
      std::min(std::max(std::ssize(index.table->places) / (2 * count),
                        kLeastSegmentBytes / RowBytes(format)),
               (room - chosen->most_in_segment) / 2);
  const int64_t share =
      std::min(expected, CeilDiv(held + expected, count) - chosen->held);
  // Without room, the allocation says what is lacking.
  const int64_t rows = std::max(
      std::min({RoundUp(std::max({share, spare, int64_t{1}}), kRowMultiple),
                chosen->most_in_segment, chosen->room}),
      kRowMultiple);
  if (chosen->held + rows > SearchStep::kMostPositions)
    return absl::ResourceExhaustedError(
        "an index may have 2^32 rows on each device");

  DeviceHeap& heap = *store.heaps[chosen - devices.begin()];
  auto segment = std::make_unique<Segment>();
  REMUL_ASSIGN_OR_RETURN(
      segment->vectors,
      NewMatrix(format.dtype, {rows, format.pitch() / SizeOf(format.dtype)},
                tenant, heap));
  REMUL_ASSIGN_OR_RETURN(
      segment->infos,
      NewMatrix(DType::kI64, {rows, sizeof(RowInfo) / sizeof(int64_t)}, tenant,
                heap));
  segment->rows.reserve(rows);
  return segment;
}

}  // namespace remul::server
