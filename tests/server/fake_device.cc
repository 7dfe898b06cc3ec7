#include "tests/server/fake_device.h"

#include <gtest/gtest.h>

#include <cstring>
#include <new>
#include <utility>

#include "server/backend/cpu/kernels.h"
#include "server/core/limits.h"

namespace remul::server {
namespace {

constexpr std::align_val_t kAlignment{256};

// What all fake devices have allocated or pinned.
class MemoryMap {
 public:
  enum class Need : uint8_t { kDevice, kOneRange, kAny };

  DeviceResource Add(std::span<std::byte> range, bool device) {
    absl::MutexLock lock(&mutex_);
    by_end_[range.data() + range.size()] = {range.data(), device};
    return {range.data(), [this, range, device](std::byte* data) {
              absl::MutexLock lock(&mutex_);
              by_end_.erase(data + range.size());
              if (device) operator delete(data, kAlignment);
            }};
  }

  // Fails the test unless the bytes are as `need` says.
  bool Check(const std::byte* begin, int64_t bytes, Need need) {
    absl::MutexLock lock(&mutex_);
    for (const std::byte* at = begin; at < begin + bytes;) {
      const auto range = by_end_.upper_bound(at);
      if (range == by_end_.end() || range->second.begin > at ||
          (need == Need::kDevice && !range->second.device) ||
          (at != begin && (need != Need::kAny || range->second.device))) {
        ADD_FAILURE() << "the device cannot reach byte " << at - begin << " of "
                      << bytes;
        return false;
      }
      at = range->first;
    }
    return true;
  }

 private:
  struct Entry {
    const std::byte* begin;
    bool device;
  };

  absl::Mutex mutex_;
  std::map<const std::byte*, Entry> by_end_ ABSL_GUARDED_BY(mutex_);
};

using Need = MemoryMap::Need;

MemoryMap& Memory() {
  static auto* map = new MemoryMap;
  return *map;
}

bool Reachable(const Block& block) {
  int64_t elements = 1;
  for (const int axis : {kBatch, kRows, kCols})
    elements += (block.size[axis] - 1) * block.stride[axis];
  return block.data == nullptr ||
         Memory().Check(block.data, elements * SizeOf(block.dtype), Need::kAny);
}

bool FitsGemm(const std::byte* data, DType dtype, int64_t batch, int64_t rows,
              int64_t cols, const GemmShape::Matrix& matrix,
              Need need = Need::kDevice) {
  if (matrix.column_major) std::swap(rows, cols);
  const int64_t element = SizeOf(dtype);
  EXPECT_GE(matrix.leading, cols);
  EXPECT_EQ((reinterpret_cast<intptr_t>(data) |
             (matrix.leading | matrix.batch_stride | cols) * element) %
                16,
            0)
      << "an operand is not aligned";
  return Memory().Check(
      data,
      ((batch - 1) * matrix.batch_stride + (rows - 1) * matrix.leading + cols) *
          element,
      need);
}

struct FakePlan final : GemmPlan {
  explicit FakePlan(const GemmShape& shape) : shape(shape) {}
  GemmShape shape;
};

}  // namespace

FakeDevice::FakeDevice() {
  mutable_traits() = {.kind = "fake",
                      .name = "fake",
                      .memory_bytes = kGiB,
                      .alignment = 16,
                      .pin_piece_bytes = 4 * kMiB,
                      .f64_flops = 50e12,
                      .f32_flops = 50e12,
                      .half_flops = 750e12,
                      .link_bytes_per_second = 48e9,
                      .memory_bytes_per_second = 3e12,
                      .launch_seconds = 1e-5,
                      .step_seconds = 2e-3};
}

absl::StatusOr<DeviceResource> FakeDevice::Allocate(int64_t bytes) {
  if (faults_.allocation)
    return absl::ResourceExhaustedError("the allocation failed on command");
  ++counts_.allocations;
  auto* data = static_cast<std::byte*>(operator new(bytes, kAlignment));
  std::memset(data, 0xff, bytes);
  return Memory().Add({data, static_cast<size_t>(bytes)}, /*device=*/true);
}

absl::StatusOr<DeviceResource> FakeDevice::Pin(std::span<std::byte> pages) {
  ++counts_.pins;
  EXPECT_LE(pages.size(), traits().pin_piece_bytes);
  return Memory().Add(pages, /*device=*/false);
}

absl::Status FakeDevice::Transfer(Stream stream, const PitchedCopy& copy) {
  ++counts_.copies;
  EXPECT_TRUE(copy.height == 1 ||
              (copy.from_pitch >= copy.width && copy.to_pitch >= copy.width));
  return Launch(stream, [copy] {
    if (Memory().Check(copy.from,
                       (copy.height - 1) * copy.from_pitch + copy.width,
                       Need::kOneRange) &&
        Memory().Check(copy.to, (copy.height - 1) * copy.to_pitch + copy.width,
                       Need::kOneRange)) {
      HostTransfer(copy);
    }
  });
}

absl::Status FakeDevice::Repack(Stream stream, const StridedCopy& copy) {
  ++counts_.copies;
  EXPECT_LE(copy.parts.size(), StridedCopy::kMaxParts);
  return Launch(stream, [width = copy.width, axes = copy.axes,
                         parts = std::vector(copy.parts.begin(),
                                             copy.parts.end())] {
    for (const StridedCopy::Part& part : parts) {
      const auto reachable = [&](const std::byte* data,
                                 int64_t StridedCopy::Axis::*stride) {
        return data == nullptr ||
               Memory().Check(data,
                              (part.count - 1) * axes[0].*stride +
                                  (axes[1].size - 1) * axes[1].*stride +
                                  (axes[2].size - 1) * axes[2].*stride + width,
                              Need::kAny);
      };
      EXPECT_LE(part.count, axes[0].size);
      if (!reachable(part.from, &StridedCopy::Axis::from) ||
          !reachable(part.to, &StridedCopy::Axis::to))
        return;
    }
    HostRepack({width, axes, parts});
  });
}

absl::Status FakeDevice::Combine(Stream stream,
                                 const Combination& combination) {
  return Launch(stream, [combination] {
    if (Reachable(combination.sums) && Reachable(combination.c) &&
        Reachable(combination.d))
      HostCombine(combination);
  });
}

absl::StatusOr<std::unique_ptr<GemmPlan>> FakeDevice::Plan(
    const GemmShape& shape) {
  ++counts_.plans;
  EXPECT_LE(shape.batch, 32768);
  return std::make_unique<FakePlan>(shape);
}

absl::Status FakeDevice::Gemm(Stream stream, const GemmPlan& plan,
                              const GemmArgs& args) {
  ++counts_.gemms;
  const GemmTypes types = static_cast<const FakePlan&>(plan).shape.types;
  EXPECT_TRUE(args.beta == 0 || types.d == AccumulatorOf(types.a));
  EXPECT_TRUE(stream == Stream::kCompute || stream == Stream::kExpress);
  return Launch(stream,
                [this, shape = static_cast<const FakePlan&>(plan).shape, args] {
                  if (FitsGemm(args.a, shape.types.a, shape.batch, shape.m,
                               shape.k, shape.a) &&
                      FitsGemm(args.b, shape.types.b, shape.batch, shape.k,
                               shape.n, shape.b) &&
                      FitsGemm(args.d, shape.types.d, shape.batch, shape.m,
                               shape.n, shape.d, Need::kAny)) {
                    HostGemm(shape, args, workspace_);
                  }
                });
}

absl::StatusOr<Mark> FakeDevice::Record(Stream stream) {
  Queue& queue = Of(stream);
  queue.tasks.emplace_back([&queue] { return ++queue.reached > 0; });
  polls_since_work_ = 0;
  return ++queue.recorded;
}

absl::Status FakeDevice::Wait(Stream stream, Stream other, Mark mark) {
  EXPECT_LE(mark, Of(other).recorded);
  Of(stream).tasks.emplace_back(
      [&queue = Of(other), mark] { return queue.reached >= mark; });
  return absl::OkStatus();
}

absl::StatusOr<Mark> FakeDevice::Reached(Stream stream) {
  if (faults_.lost) return absl::InternalError("the device failed on command");
  // More than one round of polls, so the executor had nothing more to queue.
  if (++polls_since_work_ > kStreams && !faults_.stalled) RunSome();
  return Of(stream).reached;
}

absl::Status FakeDevice::Launch(Stream stream,
                                absl::AnyInvocable<void()> work) {
  if (faults_.launch)
    return absl::InternalError("the launch failed on command");
  Of(stream).tasks.emplace_back([work = std::move(work)]() mutable {
    work();
    return true;
  });
  return absl::OkStatus();
}

void FakeDevice::RunSome() {
  for (int turn = 0; turn < 3; ++turn) {
    std::deque<Task>& tasks = queues_[random_() % kStreams].tasks;
    for (auto left = 1 + random_() % 40;
         left > 0 && !tasks.empty() && tasks.front()(); --left)
      tasks.pop_front();
  }
}

}  // namespace remul::server
