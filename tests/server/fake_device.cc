#include "tests/server/fake_device.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include "common/mapping.h"
#include "common/status_macros.h"
#include "server/backend/cpu/host_pages.h"
#include "server/backend/cpu/kernels.h"
#include "server/backend/cpu/row_kernels.h"
#include "server/backend/cpu/search.h"
#include "server/backend/fallbacks.h"
#include "server/backend/row_formula.h"
#include "server/core/limits.h"

namespace remul::server {
namespace {

constexpr std::align_val_t kAlignment{256};

// What all fake devices have allocated or pinned.
class MemoryMap {
 public:
  enum class Need : uint8_t { kDevice, kOneRange, kAny };

  enum class Kind : uint8_t { kPinned, kAllocated, kMapped, kPinnedForCopies };

  DeviceResource Add(std::span<std::byte> range, Kind kind,
                     std::byte* alias = nullptr) {
    absl::MutexLock lock(&mutex_);
    const auto next = by_end_.upper_bound(range.data());
    EXPECT_TRUE(kind != Kind::kMapped || next == by_end_.end() ||
                next->second.begin >= range.data() + range.size())
        << "the addresses are in use";
    by_end_[range.data() + range.size()] = {range.data(), kind, alias};
    return {range.data(), [this, range, kind](std::byte* data) {
              absl::MutexLock lock(&mutex_);
              by_end_.erase(data + range.size());
              if (kind == Kind::kAllocated) operator delete(data, kAlignment);
              if (kind == Kind::kMapped)
                mprotect(data, range.size(), PROT_NONE);
            }};
  }

  // Fails the test unless the bytes are as `need` says.
  bool Check(const std::byte* begin, int64_t bytes, Need need) {
    absl::MutexLock lock(&mutex_);
    for (const std::byte* at = begin; at < begin + bytes;) {
      const auto range = by_end_.upper_bound(at);
      if (range == by_end_.end() || range->second.begin > at ||
          (need == Need::kDevice && range->second.kind == Kind::kPinned) ||
          (need != Need::kOneRange &&
           range->second.kind == Kind::kPinnedForCopies) ||
          (at != begin && !Joins(range->second.kind, need))) {
        ADD_FAILURE() << "the device cannot reach byte " << at - begin << " of "
                      << bytes;
        return false;
      }
      at = range->first;
    }
    return true;
  }

  std::byte* KernelAddress(std::byte* address) {
    absl::MutexLock lock(&mutex_);
    const auto range = by_end_.upper_bound(address);
    if (range == by_end_.end() || range->second.begin > address ||
        range->second.alias == nullptr)
      return address;
    return range->second.alias + (address - range->second.begin);
  }

 private:
  struct Entry {
    const std::byte* begin;
    Kind kind;
    // Where kernels reach memory that is pinned for copies.
    std::byte* alias;
  };

  // Whether one operand may run on into a range of this kind.
  static bool Joins(Kind kind, Need need) {
    return kind == Kind::kMapped ||
           (kind == Kind::kPinned && need == Need::kAny);
  }

  absl::Mutex mutex_;
  std::map<const std::byte*, Entry> by_end_ ABSL_GUARDED_BY(mutex_);
};

using Kind = MemoryMap::Kind;
using Need = MemoryMap::Need;

MemoryMap& Memory() {
  static auto* map = new MemoryMap;
  return *map;
}

// Maps shared pages, or private ones that are all zero, at a second address.
DeviceResource PinAtAnAlias(std::span<std::byte> pages) {
  const auto map_again = [&] {
    return mremap(pages.data(), 0, pages.size(), MREMAP_MAYMOVE);
  };
  void* second = map_again();
  if (second == MAP_FAILED) {
    EXPECT_EQ(mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              pages.data());
    second = map_again();
  }
  const std::span alias(static_cast<std::byte*>(second), pages.size());
  auto ranges = std::make_shared<std::pair<DeviceResource, DeviceResource>>(
      Memory().Add(pages, Kind::kPinnedForCopies, alias.data()),
      Memory().Add(alias, Kind::kPinned));
  return {pages.data(), [ranges, alias](std::byte* /*data*/) {
            *ranges = {};
            munmap(alias.data(), alias.size());
          }};
}

// A file in memory, so that it can be mapped twice.
class FakePages final : public DevicePages {
 public:
  FakePages(UniqueFd file, int64_t bytes, std::atomic<int64_t>& held)
      : file_(std::move(file)), bytes_(bytes), held_(held) {
    held_ += bytes_;
  }
  ~FakePages() override { held_ -= bytes_; }

  absl::StatusOr<DeviceResource> MapAt(std::byte* address) override {
    EXPECT_EQ(mmap(address, bytes_, PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_FIXED, file_.get(), 0),
              address);
    if (std::exchange(fresh_, false)) std::memset(address, 0xff, bytes_);
    return Memory().Add({address, static_cast<size_t>(bytes_)}, Kind::kMapped);
  }

 private:
  const UniqueFd file_;
  const int64_t bytes_;
  std::atomic<int64_t>& held_;
  bool fresh_ = true;
};

bool IsAmong(DType dtype, std::initializer_list<DType> choices) {
  return std::find(choices.begin(), choices.end(), dtype) != choices.end();
}

// Fails the test if the operand exists and is not as a kernel expects it.
void ExpectOperand(const char* name, const MatrixBatch& matrices,
                   std::array<int64_t, 3> size,
                   std::initializer_list<DType> types) {
  if (matrices.data == nullptr) return;
  EXPECT_TRUE(IsAmong(matrices.dtype, types))
      << name << " is " << DTypeName(matrices.dtype);
  EXPECT_EQ(matrices.size, size) << name;
  EXPECT_GT(matrices.elements(), 0) << name;
  EXPECT_EQ(matrices.stack, nullptr) << name;
  const int64_t alignment =
      SizeOf(matrices.dtype) / (IsComplex(matrices.dtype) ? 2 : 1);
  EXPECT_EQ(reinterpret_cast<intptr_t>(matrices.data) % alignment, 0) << name;
}

void ExpectValid(const Combination& combination) {
  using enum DType;
  const auto& [sums, c, d, bias, row_scale, col_scale, alpha, beta,
               activation] = combination;
  EXPECT_NE(d.data, nullptr);
  if (c.data != nullptr && IsFp8(c.dtype)) {
    ExpectOperand("d", d, c.size, {kF16});
    EXPECT_TRUE(beta == 1.0 && sums.data == nullptr && bias.data == nullptr &&
                activation == Activation::kNone && c.stack == nullptr);
    return;
  }
  ExpectOperand("d", d, d.size, {kF32, kF64, kF16, kBF16, kC64, kC128, kI8});
  ExpectOperand("c", c, d.size, {d.dtype});
  const bool wide = SizeOf(d.dtype) > 4;
  const DType narrowest = wide ? d.dtype : kF32;
  ExpectOperand("sums", sums, d.size,
                {AccumulatorOf(d.dtype), wide ? d.dtype : kI32});
  ExpectOperand("bias", bias, d.size, {d.dtype, narrowest});
  ExpectOperand("row_scale", row_scale, d.size, {narrowest});
  ExpectOperand("col_scale", col_scale, d.size, {narrowest});
  if (IsComplex(d.dtype)) {
    EXPECT_TRUE(row_scale.data == nullptr && col_scale.data == nullptr &&
                activation == Activation::kNone);
  } else {
    EXPECT_TRUE(alpha.imag() == 0 && beta.imag() == 0);
  }
}

void ExpectScores(const MatrixBatch& scores, const Shortlists& lists) {
  using enum DType;
  EXPECT_NE(scores.data, nullptr);
  ExpectOperand("scores", scores, scores.size,
                {kF16, kBF16, kF32, kF64, kI8, kI32});
  EXPECT_TRUE(lists.k >= 1 && lists.k <= Shortlists::kMostEntries);
  EXPECT_GE(lists.lists, 1);
  EXPECT_TRUE(scores.size[kBatch] == 1 ||
              lists.batch_rows >= scores.size[kRows]);
  EXPECT_EQ(reinterpret_cast<intptr_t>(lists.data) % Shortlists::kEntryBytes,
            0);
}

void ExpectValid(const GemmShape& shape, const DeviceTraits& traits) {
  const auto [a, b, d] = shape.types;
  for (const int64_t size : {shape.m, shape.n, shape.k})
    EXPECT_TRUE(size >= 1 && size <= INT32_MAX) << size;
  const bool plain = !shape.bias && shape.activation == Activation::kNone;
  EXPECT_TRUE(shape.batch >= 1 &&
              (shape.batch <= kLargestBatch ||
               (plain && AreVeryTiny(a, shape.m, shape.n, shape.k))))
      << shape.batch;
  EXPECT_GE(shape.alignment, SizeOf(a));
  EXPECT_TRUE(shape.selected_cols == 0 ||
              (CanSelect(shape) && shape.selected_cols <= shape.n));
  EXPECT_TRUE(IsOffered(shape.types) && traits.Takes(a, b) &&
              (a != DType::kI8 || d == DType::kI32))
      << DTypeName(a) << " by " << DTypeName(b) << " to " << DTypeName(d);
  if (SizeOf(a) == 1) {
    EXPECT_TRUE(!shape.a.column_major && shape.b.column_major)
        << "8-bit operands must be contiguous along k";
    EXPECT_EQ(shape.n % 4, 0);
  }
  for (const GemmShape::Matrix& matrix : {shape.a, shape.b})
    EXPECT_TRUE(!matrix.conjugate || (IsComplex(a) && matrix.column_major));
  EXPECT_FALSE(shape.d.column_major || shape.d.conjugate);
  EXPECT_TRUE(!shape.tf32 || IsAmong(a, {DType::kF32, DType::kC64}));
  if (shape.bias || shape.activation != Activation::kNone) {
    EXPECT_TRUE(traits.fuses && !IsComplex(a) && a != DType::kI8 &&
                shape.activation != Activation::kSilu);
    EXPECT_TRUE(shape.activation != Activation::kGelu || SizeOf(d) == 2)
        << "a GPU's fused GELU is only as exact as a half type";
  }
  EXPECT_TRUE(shape.workspace_bytes >= 0 &&
              shape.workspace_bytes <= traits.workspace_bytes);
}

void ExpectValid(const GemmShape& shape, const GemmArgs& args) {
  const GemmTypes types = shape.types;
  EXPECT_NE(args.alpha, 0.0);
  EXPECT_TRUE(args.beta == 0.0 || types.d == AccumulatorOf(types.a));
  EXPECT_TRUE(IsComplex(types.a) ||
              (args.alpha.imag() == 0 && args.beta.imag() == 0));
  EXPECT_TRUE(types.a != DType::kI8 ||
              (args.alpha == 1.0 && (args.beta == 0.0 || args.beta == 1.0)));
  EXPECT_EQ(args.bias != nullptr, shape.bias);
}

// Whether the lists of all the rows of `matrices` are in device memory.
bool Reachable(const Shortlists& lists, const MatrixBatch& matrices) {
  const int64_t rows =
      (matrices.size[kBatch] - 1) * lists.batch_rows + matrices.size[kRows];
  return Memory().Check(lists.data, rows * lists.row_bytes(), Need::kDevice);
}

bool Reachable(const MatrixBatch& matrices, Need need = Need::kAny) {
  int64_t elements = 1;
  for (const int axis : {kBatch, kRows, kCols})
    elements += (matrices.size[axis] - 1) * matrices.stride[axis];
  return matrices.data == nullptr ||
         Memory().Check(matrices.data, elements * SizeOf(matrices.dtype), need);
}

// `shape` is that of the whole product.
bool FitsGemm(const GemmShape& shape, const std::byte* data, DType dtype,
              int64_t batch, int64_t rows, int64_t cols,
              const GemmShape::Matrix& matrix, Need need = Need::kDevice) {
  if (matrix.column_major) std::swap(rows, cols);
  const int64_t element = SizeOf(dtype);
  EXPECT_GE(matrix.leading, cols);
  const auto address = reinterpret_cast<intptr_t>(data);
  EXPECT_EQ(address % std::max(shape.alignment, element), 0);
  // For these, a GPU may have no algorithm at all unless they are aligned.
  if (SizeOf(shape.types.a) == 1 || shape.bias ||
      shape.activation != Activation::kNone) {
    EXPECT_EQ(
        (address | (matrix.leading | matrix.batch_stride | cols) * element) %
            16,
        0)
        << "an operand is not aligned";
  }
  return Memory().Check(
      data,
      ((batch - 1) * matrix.batch_stride + (rows - 1) * matrix.leading + cols) *
          element,
      need);
}

// Multiplies, and adds the bias and applies the activation before rounding.
void FusedGemm(const GemmShape& shape, const GemmArgs& args,
               std::vector<float>& workspace) {
  if (!shape.bias && shape.activation == Activation::kNone)
    return HostGemm(shape, args, workspace);
  const std::array size = {shape.batch, shape.m, shape.n};
  GemmShape plain = shape;
  plain.types.d = AccumulatorOf(shape.types.a);
  plain.d = {false, shape.n, shape.m * shape.n};
  std::vector<std::byte> sums(shape.batch * shape.m * shape.n *
                              SizeOf(plain.types.d));
  HostGemm(plain, {args.a, args.b, sums.data(), 1, 0}, workspace);
  const MatrixBatch d{.data = args.d,
                      .dtype = shape.types.d,
                      .size = size,
                      .stride = {shape.d.batch_stride, shape.d.leading, 1}};
  HostCombine({.sums = {.data = sums.data(),
                        .dtype = plain.types.d,
                        .size = size,
                        .stride = {plain.d.batch_stride, shape.n, 1}},
               .c = args.beta == 0.0 ? MatrixBatch() : d,
               .d = d,
               .bias = {.data = const_cast<std::byte*>(args.bias),
                        .dtype = d.dtype,
                        .size = size,
                        .stride = {0, 0, 1}},
               .alpha = args.alpha,
               .beta = args.beta,
               .activation = shape.activation});
}

void SelectingGemm(GemmShape shape, GemmArgs args, const Shortlists& best,
                   std::vector<float>& workspace) {
  EXPECT_EQ(args.beta, 0.0);
  std::vector<std::byte> scores(shape.m * shape.n * SizeOf(shape.types.d));
  shape.d = {false, shape.n, 0};
  args.d = scores.data();
  FusedGemm(shape, args, workspace);
  HostSelect({{.data = scores.data(),
               .dtype = shape.types.d,
               .size = {1, shape.m, shape.selected_cols},
               .stride = {0, shape.n, 1}},
              0,
              best});
}

// Whether `count` rows of `width` elements, from row `first` on, are in device
// memory.
bool Reachable(const RowOperand& operand, int64_t first, int64_t count,
               int64_t width) {
  const int64_t element = SizeOf(operand.dtype);
  return Memory().Check(operand.data + first * operand.pitch * element,
                        ((count - 1) * operand.pitch + width) * element,
                        Need::kDevice);
}

template <typename T>
bool Reachable(const T* indices, int64_t count) {
  return Memory().Check(reinterpret_cast<const std::byte*>(indices),
                        count * int64_t{sizeof(T)}, Need::kDevice);
}

bool Reachable(const RowAction& action, const RowPass& pass) {
  if (action.operand.data == nullptr) return true;
  const int64_t width = action.repeats ? 1
                        : action.pads  ? RoundUp(pass.width, RowPass::kPadding)
                                       : pass.width;
  if (action.ids == nullptr)
    return Reachable(action.operand, 0, pass.rows, width);
  return Reachable(action.ids, pass.rows) &&
         std::all_of(action.ids, action.ids + pass.rows, [&](int32_t id) {
           return Reachable(action.operand, id, 1, width);
         });
}

struct FakeLaunches final : CapturedLaunches {
  Stream stream = Stream::kCompute;
  std::shared_ptr<std::vector<absl::AnyInvocable<bool()>>> tasks;
};

struct FakePlan final : GemmPlan {
  FakePlan(const GemmShape& shape, int count) : shape(shape), count(count) {}
  int algorithms() const override { return count; }

  GemmShape shape;
  int count;
};

}  // namespace

FakeDevice::FakeDevice(Faults* faults)
    : faults_(faults != nullptr ? *faults : own_faults_) {
  mutable_traits() = {.kind = "fake",
                      .name = "fake",
                      .memory_bytes = kGiB,
                      .algorithms = 3,
                      .alignment = 16,
                      .has_fp8 = true,
                      .fuses = true,
                      .selects = true,
                      .pin_piece_bytes = 4 * kMiB,
                      .page_bytes = 256 * kKiB,
                      .f64_flops = 50e12,
                      .f32_flops = 50e12,
                      .half_flops = 750e12,
                      .link_bytes_per_second = 48e9,
                      .memory_bytes_per_second = 3e12,
                      .launch_seconds = 1e-5,
                      .step_seconds = 2e-3,
                      .multiprocessors = 132};
}

std::unique_ptr<Device> FakeDevice::OpenWithout(GpuFeatures missing,
                                                Faults* faults) {
  auto device = std::make_unique<FakeDevice>(faults);
  device->has_host_pointers_ = !missing.host_pointers;
  missing |= FeaturesWithoutAlgorithms(*device);
  return WithFallbacks(std::move(device), missing, [](std::byte* address) {
    return Memory().KernelAddress(address);
  });
}

absl::StatusOr<DeviceResource> FakeDevice::Allocate(int64_t bytes) {
  if (faults_.allocation)
    return absl::ResourceExhaustedError("the allocation failed on command");
  ++counts_.allocations;
  auto* data = static_cast<std::byte*>(operator new(bytes, kAlignment));
  std::memset(data, 0xff, bytes);
  return Memory().Add({data, static_cast<size_t>(bytes)}, Kind::kAllocated);
}

absl::StatusOr<DeviceResource> FakeDevice::ReserveAddresses(int64_t bytes) {
  EXPECT_EQ(bytes % traits().page_bytes, 0);
  return ReserveHostAddresses(bytes);
}

absl::StatusOr<std::unique_ptr<DevicePages>> FakeDevice::AllocatePages(
    int64_t bytes) {
  if (faults_.allocation)
    return absl::ResourceExhaustedError("the allocation failed on command");
  ++counts_.allocations;
  EXPECT_TRUE(bytes > 0 && bytes % traits().page_bytes == 0) << bytes;
  REMUL_ASSIGN_OR_RETURN(UniqueFd file, CreateSealedMemfd(bytes));
  return std::make_unique<FakePages>(std::move(file), bytes,
                                     counts_.page_bytes);
}

absl::StatusOr<DeviceResource> FakeDevice::Pin(std::span<std::byte> pages) {
  ++counts_.pins;
  if (!has_host_pointers_) return PinAtAnAlias(pages);
  EXPECT_LE(pages.size(), traits().pin_piece_bytes);
  return Memory().Add(pages, Kind::kPinned);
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
  ExpectValid(combination);
  return Launch(stream, [combination] {
    if (Reachable(combination.sums) && Reachable(combination.c) &&
        Reachable(combination.d) && Reachable(combination.bias) &&
        Reachable(combination.row_scale) && Reachable(combination.col_scale))
      HostCombine(combination);
  });
}

absl::Status FakeDevice::Select(Stream stream, const Selection& selection) {
  ExpectScores(selection.scores, selection.lists);
  return Launch(stream, [selection] {
    if (Reachable(selection.scores) &&
        Reachable(selection.lists, selection.scores))
      HostSelect(selection);
  });
}

absl::Status FakeDevice::Rank(Stream stream, const Ranking& ranking) {
  ExpectScores(ranking.values, ranking.lists);
  EXPECT_EQ(ranking.values.size[kCols], ranking.lists.k);
  EXPECT_NE(ranking.indices.data, nullptr);
  ExpectOperand("indices", ranking.indices, ranking.values.size, {DType::kI64});
  return Launch(stream, [ranking] {
    if (Reachable(ranking.values) && Reachable(ranking.indices) &&
        Reachable(ranking.lists, ranking.values))
      HostRank(ranking);
  });
}

absl::Status FakeDevice::MapRows(Stream stream, const RowPass& pass) {
  ++counts_.row_passes;
  EXPECT_TRUE(pass.rows > 0 && pass.count <= RowPass::kMostActions &&
              pass.actions[0].code == RowAction::Code::kLoad);
  for (int i = 2; i < pass.count && pass.width > RowPass::kMostFusedWidth; ++i)
    EXPECT_FALSE(Reduces(pass.actions[i].code));
  return Launch(stream, [pass] {
    if (std::all_of(
            pass.actions, pass.actions + pass.count,
            [&](const RowAction& action) { return Reachable(action, pass); }))
      HostMapRows(pass);
  });
}

absl::Status FakeDevice::Attend(Stream stream, const Attention& attention) {
  return Launch(stream, [attention] {
    const auto reachable = [&](const QueryTile& tile) {
      return tile.length == 0 ||
             std::ranges::all_of(std::array{attention.q, attention.k,
                                            attention.v, attention.out},
                                 [&](const RowOperand& operand) {
                                   return Reachable(operand, tile.begin,
                                                    tile.length,
                                                    int64_t{attention.heads} *
                                                        attention.head_width);
                                 });
    };
    if (Reachable(attention.tiles, attention.tile_count) &&
        std::all_of(attention.tiles, attention.tiles + attention.tile_count,
                    reachable))
      HostAttend(attention);
  });
}

absl::Status FakeDevice::Pool(Stream stream, const Pooling& pooling) {
  return Launch(stream, [pooling] {
    if (Reachable(pooling.starts, pooling.sequences + 1) &&
        Reachable(pooling.x, 0, pooling.starts[pooling.sequences],
                  pooling.width) &&
        Reachable(pooling.out, 0, pooling.sequences, pooling.width))
      HostPool(pooling);
  });
}

absl::Status FakeDevice::Search(Stream stream, const SearchStep& step) {
  EXPECT_EQ(step.begin % SegmentRef::kRowMultiple, 0);
  EXPECT_LE(step.query_count, SearchStep::kMostQueries);
  return Launch(stream, [step] {
    bool fine = Reachable(step.segments, step.segment_count) &&
                Reachable(step.queries, step.query_count) &&
                Reachable(step.candidates, step.query_count * step.capacity);
    for (const SegmentRef& each :
         std::span(step.segments, step.segment_count)) {
      const int64_t rows = each.end - each.begin;
      fine = fine && Reachable(each.infos, rows) &&
             Reachable(each.vectors, rows * step.format.pitch());
    }
    for (const SearchQuery& query : std::span(step.queries, step.query_count)) {
      EXPECT_LE(query.count + step.end - step.begin, step.capacity);
      if (step.results == nullptr) continue;
      const auto bytes =
          std::as_bytes(std::span(step.results + query.first_result, query.k));
      fine =
          fine && Memory().Check(bytes.data(), std::ssize(bytes), Need::kAny);
    }
    if (fine) HostSearch(step);
  });
}

absl::StatusOr<std::unique_ptr<CapturedLaunches>> FakeDevice::Capture(
    Stream stream, absl::FunctionRef<absl::Status()> queue) {
  ++counts_.captures;
  std::deque<Task> queued = std::exchange(Of(stream).tasks, {});
  absl::Status status = queue();
  queued.swap(Of(stream).tasks);
  if (!status.ok()) return status;
  auto launches = std::make_unique<FakeLaunches>();
  launches->stream = stream;
  launches->tasks = std::make_shared<std::vector<Task>>(
      std::make_move_iterator(queued.begin()),
      std::make_move_iterator(queued.end()));
  return launches;
}

absl::Status FakeDevice::Replay(Stream stream,
                                const CapturedLaunches& launches) {
  ++counts_.replays;
  const auto& captured = static_cast<const FakeLaunches&>(launches);
  EXPECT_EQ(stream, captured.stream);
  return Launch(stream, [tasks = captured.tasks] {
    for (Task& task : *tasks) task();
  });
}

absl::StatusOr<std::unique_ptr<GemmPlan>> FakeDevice::Plan(
    const GemmShape& shape) {
  ++counts_.plans;
  ExpectValid(shape, traits());
  if ((faults_.no_gelu && shape.activation == Activation::kGelu &&
       shape.types.a == DType::kBF16) ||
      (faults_.no_fp8 && shape.types.a == DType::kF8E5M2))
    return absl::InternalError("there is no algorithm, on command");
  return std::make_unique<FakePlan>(shape, traits().algorithms);
}

absl::Status FakeDevice::Gemm(Stream stream, const GemmPlan& plan,
                              const GemmArgs& args) {
  counts_.last_algorithm = args.algorithm;
  ++counts_.gemms;
  const GemmShape& shape = static_cast<const FakePlan&>(plan).shape;
  ExpectValid(shape, args);
  EXPECT_TRUE(args.algorithm >= 0 && args.algorithm < plan.algorithms());
  EXPECT_TRUE(stream == Stream::kCompute || stream == Stream::kExpress);
  if (shape.selected_cols > 0) ++counts_.selecting_gemms;
  return Launch(stream, [this, shape, args] {
    const auto [a, b, d] = shape.types;
    const Shortlists best{args.d, shape.m, 1, 1};
    const bool selects = shape.selected_cols > 0;
    const Need inputs =
        AreTiny(a, shape.m, shape.n, shape.k) ? Need::kAny : Need::kDevice;
    if (FitsGemm(shape, args.a, a, shape.batch, shape.m, shape.k, shape.a,
                 inputs) &&
        FitsGemm(shape, args.b, b, shape.batch, shape.k, shape.n, shape.b,
                 inputs) &&
        (selects ? Reachable(best, {.size = {1, shape.m, 1}})
                 : FitsGemm(shape, args.d, d, shape.batch, shape.m, shape.n,
                            shape.d, Need::kAny)) &&
        (!shape.bias ||
         FitsGemm(shape, args.bias, d, 1, 1, shape.n, {false, shape.n, 0}))) {
      if (selects) return SelectingGemm(shape, args, best, workspace_);
      FusedGemm(shape, args, workspace_);
      if (faults_.wrong && a == DType::kF16)
        args.d[SizeOf(d) - 1] ^= std::byte{0x40};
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

bool FakeDevice::Reaches(const MatrixBatch& matrices) {
  return Reachable(matrices,
                   matrices.space == Space::kHost ? Need::kAny : Need::kDevice);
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
