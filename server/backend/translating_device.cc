#include "server/backend/translating_device.h"

#include <utility>
#include <vector>

#include "server/backend/emulation.h"
#include "server/backend/product_group.h"

namespace remul::server {
namespace {

// Transfer takes host addresses on any GPU, and the operations on rows work in
// device memory alone.
class TranslatingDevice final : public Device {
 public:
  TranslatingDevice(std::unique_ptr<Device> gpu, KernelAddress kernel_address)
      : gpu_(std::move(gpu)), kernel_address_(std::move(kernel_address)) {
    mutable_traits() = gpu_->traits();
    // Beyond every address.
    mutable_traits().pin_piece_bytes = int64_t{1} << 60;
  }

  absl::Status Repack(Stream stream, const StridedCopy& copy) override {
    parts_.assign(copy.parts.begin(), copy.parts.end());
    for (StridedCopy::Part& part : parts_) {
      part.from = Translated(const_cast<std::byte*>(part.from));
      part.to = Translated(part.to);
    }
    return gpu_->Repack(stream, {copy.width, copy.axes, parts_});
  }
  absl::Status Combine(Stream stream, const Combination& combination) override {
    Combination own = combination;
    for (MatrixBatch* operand :
         {&own.sums, &own.c, &own.d, &own.bias, &own.row_scale, &own.col_scale})
      operand->data = Translated(operand->data);
    return gpu_->Combine(stream, own);
  }
  absl::Status Select(Stream stream, const Selection& selection) override {
    Selection own = selection;
    own.scores.data = Translated(own.scores.data);
    return gpu_->Select(stream, own);
  }
  absl::Status Rank(Stream stream, const Ranking& ranking) override {
    Ranking own = ranking;
    own.values.data = Translated(own.values.data);
    own.indices.data = Translated(own.indices.data);
    return gpu_->Rank(stream, own);
  }
  absl::Status Search(Stream stream, const SearchStep& step) override {
    SearchStep own = step;
    own.results = reinterpret_cast<Neighbor*>(
        Translated(reinterpret_cast<std::byte*>(own.results)));
    return gpu_->Search(stream, own);
  }
  absl::Status Gemm(Stream stream, const GemmPlan& plan,
                    const GemmArgs& args) override {
    GemmArgs own = args;
    own.a = Translated(const_cast<std::byte*>(own.a));
    own.b = Translated(const_cast<std::byte*>(own.b));
    own.d = Translated(own.d);
    return gpu_->Gemm(stream, plan, own);
  }
  absl::Status GemmGroup(Stream stream, const ProductGroup& group) override {
    std::vector products(group.products.begin(), group.products.end());
    for (ProductGroup::Product& product : products) {
      product.d = Translated(product.d);
      product.bias = Translated(const_cast<std::byte*>(product.bias));
    }
    ProductGroup own = group;
    own.products = products;
    return gpu_->GemmGroup(stream, own);
  }
  absl::Status Unscale(Stream stream, const Unscaling& unscaling) override {
    Unscaling own = unscaling;
    own.d.data = Translated(own.d.data);
    return gpu_->Unscale(stream, own);
  }

  absl::StatusOr<DeviceResource> Allocate(int64_t bytes) override {
    return gpu_->Allocate(bytes);
  }
  void LimitCache(int64_t bytes) override { gpu_->LimitCache(bytes); }
  absl::StatusOr<DeviceResource> ReserveAddresses(int64_t bytes) override {
    return gpu_->ReserveAddresses(bytes);
  }
  absl::StatusOr<std::unique_ptr<DevicePages>> AllocatePages(
      int64_t bytes) override {
    return gpu_->AllocatePages(bytes);
  }
  absl::StatusOr<DeviceResource> Pin(std::span<std::byte> pages) override {
    return gpu_->Pin(pages);
  }
  absl::Status Transfer(Stream stream, const PitchedCopy& copy) override {
    return gpu_->Transfer(stream, copy);
  }
  absl::Status Split(Stream stream, const Splitting& splitting) override {
    return gpu_->Split(stream, splitting);
  }
  absl::Status MapRows(Stream stream, const RowPass& pass) override {
    return gpu_->MapRows(stream, pass);
  }
  absl::Status Attend(Stream stream, const Attention& attention) override {
    return gpu_->Attend(stream, attention);
  }
  absl::Status Pool(Stream stream, const Pooling& pooling) override {
    return gpu_->Pool(stream, pooling);
  }
  absl::StatusOr<std::unique_ptr<GemmPlan>> Plan(
      const GemmShape& shape) override {
    return gpu_->Plan(shape);
  }
  absl::StatusOr<std::unique_ptr<CapturedLaunches>> Capture(
      Stream stream, absl::FunctionRef<absl::Status()> queue) override {
    return gpu_->Capture(stream, queue);
  }
  absl::Status Replay(Stream stream,
                      const CapturedLaunches& launches) override {
    return gpu_->Replay(stream, launches);
  }
  absl::StatusOr<Mark> Record(Stream stream) override {
    return gpu_->Record(stream);
  }
  absl::Status Wait(Stream stream, Stream other, Mark mark) override {
    return gpu_->Wait(stream, other, mark);
  }
  absl::StatusOr<Mark> Reached(Stream stream) override {
    return gpu_->Reached(stream);
  }

 private:
  std::byte* Translated(std::byte* address) const {
    return address == nullptr ? nullptr : kernel_address_(address);
  }

  const std::unique_ptr<Device> gpu_;
  const KernelAddress kernel_address_;
  std::vector<StridedCopy::Part> parts_;
};

}  // namespace

std::unique_ptr<Device> NewTranslatingDevice(std::unique_ptr<Device> gpu,
                                             KernelAddress kernel_address) {
  return std::make_unique<TranslatingDevice>(std::move(gpu),
                                             std::move(kernel_address));
}

}  // namespace remul::server
