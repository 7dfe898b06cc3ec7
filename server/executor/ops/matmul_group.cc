// Each step takes some of the products: one launch brings their inputs from the
// host, and another multiplies and writes the results where they are wanted.

#include "server/executor/ops/matmul_group.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/inlined_vector.h"
#include "absl/hash/hash.h"
#include "common/status_macros.h"
#include "server/backend/product_group.h"
#include "server/executor/tiles/tiling.h"
#include "server/executor/traffic.h"
#include "server/job/group.h"

namespace remul::server {
namespace {

// Uploads overlap the products in parts of this share of a step.
constexpr double kUploadShare = 1.0 / 40;

double HostBytes(const MatrixBatch& matrix) {
  return matrix.space == Space::kHost ? DistinctBytes(matrix) : 0;
}

double SecondsOf(const Matmul& product, const DeviceTraits& traits) {
  return SecondsInGroup(product, traits) +
         (HostBytes(product.inputs.a) + HostBytes(product.inputs.b) +
          HostBytes(product.d)) /
             traits.link_bytes_per_second;
}

// Copies packed matrices from the host, one after another into a buffer.
class Gatherer {
 public:
  explicit Gatherer(std::byte* buffer) : next_(buffer) {}

  // Where the device will find it.
  const std::byte* Add(const MatrixBatch& matrix) {
    if (matrix.space == Space::kDevice) return matrix.data;
    const int64_t bytes = matrix.elements() * SizeOf(matrix.dtype);
    const auto same = absl::c_find_if(parts_, [&](const auto& part) {
      return part.from == matrix.data && part.count == bytes;
    });
    if (same != parts_.end()) return same->to;
    parts_.push_back({matrix.data, next_, bytes});
    return std::exchange(next_, next_ + StagedBytes(matrix));
  }

  bool empty() const { return parts_.empty(); }

  // Those that can go in the widest units, and then the others.
  absl::Status Queue(Device& device, Stream stream, int64_t element) {
    constexpr int64_t kWidest = 16;
    const auto narrow =
        std::partition(parts_.begin(), parts_.end(), [](const auto& part) {
          return (reinterpret_cast<intptr_t>(part.from) | part.count) %
                     kWidest ==
                 0;
        });
    REMUL_RETURN_IF_ERROR(
        Copy(device, stream, kWidest, {parts_.begin(), narrow}));
    return Copy(device, stream, element, {narrow, parts_.end()});
  }

 private:
  static absl::Status Copy(Device& device, Stream stream, int64_t unit,
                           std::span<StridedCopy::Part> parts) {
    if (parts.empty()) return absl::OkStatus();
    StridedCopy copy{.width = unit, .parts = parts};
    copy.axes[0] = {1, unit, unit};
    for (StridedCopy::Part& part : parts) {
      part.count /= unit;
      copy.axes[0].size = std::max(copy.axes[0].size, part.count);
    }
    return device.Repack(stream, copy);
  }

  static_assert(2 * ProductGroup::kMostProducts <= StridedCopy::kMaxParts);

  std::byte* next_;
  // Their counts are bytes until they are queued.
  absl::InlinedVector<StridedCopy::Part, StridedCopy::kMaxParts> parts_;
};

class GroupSteps final : public Steps {
 public:
  GroupSteps(const MatmulGroup& op, int64_t buffer_bytes, int buffers,
             double seconds)
      : left_(op.products),
        buffer_bytes_(buffer_bytes),
        buffers_(buffers),
        seconds_(seconds) {}

  int64_t scratch_bytes() const override { return buffers_ * buffer_bytes_; }
  bool done() const override { return left_.empty(); }

  absl::StatusOr<double> IssueNext(StepContext& context) override {
    Device& device = context.device;
    const MatmulInputs& first = left_.front().inputs;
    const double most_seconds =
        std::min(device.traits().step_seconds, context.most_share * seconds_);
    Gatherer gatherer(context.scratch + steps_ % buffers_ * buffer_bytes_);
    absl::InlinedVector<ProductGroup::Product, ProductGroup::kMostProducts>
        products;
    double seconds = 0;
    int64_t room = buffer_bytes_;
    do {
      const Matmul& product = left_.front();
      const MatmulInputs& inputs = product.inputs;
      const auto [batch, m, n] = inputs.size();
      products.push_back(
          {gatherer.Add(inputs.a), gatherer.Add(inputs.b), product.d.data,
           inputs.bias ? inputs.bias->data : nullptr, static_cast<int32_t>(m),
           static_cast<int32_t>(n), static_cast<int32_t>(inputs.k()),
           LeadingOf(inputs.a).value(), LeadingOf(inputs.b).value(),
           LeadingOf(product.d).value()});
      seconds += SecondsOf(product, device.traits());
      room -= StagedBytes(product);
      left_ = left_.subspan(1);
    } while (!left_.empty() && products.size() < ProductGroup::kMostProducts &&
             seconds < most_seconds && StagedBytes(left_.front()) <= room);

    if (steps_++ > 0 && buffer_bytes_ > 0) {
      // With one buffer, the step before this must have ended too.
      for (int i = buffers_; i <= 2; ++i)
        REMUL_RETURN_IF_ERROR(context.stages.BeginBlock());
    }
    if (!gatherer.empty()) {
      REMUL_RETURN_IF_ERROR(gatherer.Queue(device, context.stages.Upload(),
                                           SizeOf(first.a.dtype)));
    }
    REMUL_ASSIGN_OR_RETURN(const Stream compute, context.stages.Compute());
    REMUL_RETURN_IF_ERROR(device.GemmGroup(
        compute, {first.a.dtype, first.result_type, first.alpha.real(),
                  first.options.activation, products}));
    return seconds / seconds_;
  }

 private:
  std::span<const Matmul> left_;
  // Steps take the buffers in turn.
  const int64_t buffer_bytes_;
  const int buffers_;
  // The sum of SecondsOf.
  const double seconds_;
  int64_t steps_ = 0;
};

}  // namespace

Cost CostOf(const MatmulGroup& op, const DeviceTraits& traits) {
  Cost cost;
  double least = 0;
  for (const Matmul& product : op.products) {
    const MatmulInputs& inputs = product.inputs;
    cost.seconds += SecondsOf(product, traits);
    cost.flops += 2 * Real(inputs.elements()) * Real(inputs.k());
    cost.bytes_in += HostBytes(inputs.a) + HostBytes(inputs.b);
    if (inputs.bias && inputs.bias->space == Space::kHost)
      cost.bytes_in += VectorBytes(*inputs.bias);
    cost.bytes_out += HostBytes(product.d);
    least = std::max(least, LeastGroupSeconds(product));
  }
  const int64_t count = std::ssize(op.products);
  cost.seconds += Real(CeilDiv(count, ProductGroup::kMostProducts)) *
                  (traits.launch_seconds + least);
  cost.worst_seconds = cost.marginal_seconds = cost.seconds;
  cost.signature = absl::HashOf(SizeClass({count, Whole(cost.flops)}),
                                op.products.front().inputs.a.dtype);
  return cost;
}

// It fills its launches by itself.
bool CanMerge(const MatmulGroup& /*first*/, const MatmulGroup& /*other*/,
              Track /*track*/, const DeviceTraits& /*traits*/) {
  return false;
}

MatmulGroup Merge(std::span<const MatmulGroup* const> parts) {
  MatmulGroup merged;
  for (const MatmulGroup* part : parts)
    absl::c_copy(part->products, std::back_inserter(merged.products));
  return merged;
}

absl::StatusOr<std::unique_ptr<Steps>> CutIntoSteps(const MatmulGroup& op,
                                                    const DeviceTraits& traits,
                                                    int64_t scratch_limit) {
  int64_t largest = 0;
  int64_t total = 0;
  double seconds = 0;
  for (const Matmul& product : op.products) {
    largest = std::max(largest, StagedBytes(product));
    total += StagedBytes(product);
    seconds += SecondsOf(product, traits);
  }
  if (largest > scratch_limit) return TooLittleScratch(largest, scratch_limit);
  const int64_t wanted = std::min({total, scratch_limit / 2,
                                   Whole(kUploadShare * traits.step_seconds *
                                         traits.link_bytes_per_second)});
  const int64_t buffer_bytes = std::max(largest, wanted / 256 * 256);
  return std::make_unique<GroupSteps>(
      op, buffer_bytes, 2 * buffer_bytes <= scratch_limit ? 2 : 1, seconds);
}

}  // namespace remul::server
