#include "server/job/job_builder.h"

#include <cstring>
#include <optional>
#include <utility>

#include "common/status_macros.h"

namespace remul::server {
namespace {

// What the server holds for one op besides its tensors, roughly.
constexpr int64_t kBytesPerOp = 4096;

Block Rows(std::byte* data, DType dtype, int64_t rows, int64_t cols,
           int64_t pitch) {
  return {.data = data,
          .dtype = dtype,
          .size = {1, rows, cols},
          .stride = {0, pitch, 1}};
}

}  // namespace

absl::StatusOr<Budget::Reservation> ReserveQueued(Store& store, Tenant tenant,
                                                  int64_t ops,
                                                  int64_t message_bytes) {
  // Such tensors are held twice: in their message, and pinned.
  return store.budget.Reserve(store.queued, tenant,
                              ops * kBytesPerOp + 2 * message_bytes);
}

JobBuilder::JobBuilder(Store& store, int device, const Caller& caller)
    : store_(store),
      heap_(*store.heaps[device]),
      work_(std::make_shared<Work>()),
      job_(std::make_unique<Job>()) {
  job_->caller = caller;
  work_->device = device;
  job_->work = work_;
}

absl::Status JobBuilder::Reserve(int64_t ops, int64_t message_bytes) {
  REMUL_ASSIGN_OR_RETURN(
      job_->queued_bytes,
      ReserveQueued(store_, job_->caller.tenant, ops, message_bytes));
  return absl::OkStatus();
}

void JobBuilder::ClearPadding(const StoredTensor& tensor, int64_t first_row) {
  const Geometry& geometry = tensor.geometry();
  if (geometry.bytes() == 0) return;
  std::shared_ptr<DeviceBuffer> buffer = tensor.BufferOn(heap_.index());
  const Block all =
      Rows(buffer->data(), tensor.layout().dtype(), geometry.padded_rows(),
           geometry.pitch(), geometry.pitch());
  AddMove(nullptr,
          all.Slice({0, 1}, {first_row, geometry.rows() - first_row},
                    {geometry.cols(), geometry.pitch() - geometry.cols()}));
  if (geometry.zero_tail())
    AddMove(nullptr, all.Slice(kRows, {geometry.rows(), geometry.padded_rows() -
                                                            geometry.rows()}));
  work_->holds.push_back(std::move(buffer));
}

absl::Status JobBuilder::AddGemm(const GemmDesc& desc, const Source& a,
                                 const Source& b, const Source& c,
                                 const View& d) {
  if (d.layout.elements() == 0) return absl::OkStatus();
  std::optional<PlacedOperand> placed_a;
  std::optional<PlacedOperand> placed_b;
  std::optional<PlacedOperand> placed_c;
  if (desc.reads_ab()) {
    REMUL_ASSIGN_OR_RETURN(placed_a, Place(desc.a(), a));
    REMUL_ASSIGN_OR_RETURN(placed_b, Place(desc.b(), b));
  }
  if (desc.reads_c()) {
    REMUL_ASSIGN_OR_RETURN(placed_c, Place(desc.c(), c));
  }
  REMUL_ASSIGN_OR_RETURN(const PlacedOperand placed_d,
                         Place(d.layout, d.source));
  const auto pointer = [](const std::optional<PlacedOperand>& operand) {
    return operand ? &*operand : nullptr;
  };
  work_->products.push_back(Fold(desc.alpha(), pointer(placed_a),
                                 pointer(placed_b), desc.beta(),
                                 pointer(placed_c), placed_d));
  return absl::OkStatus();
}

absl::Status JobBuilder::AddCopy(const View& from, const View& to) {
  if (to.layout.elements() == 0) return absl::OkStatus();
  REMUL_ASSIGN_OR_RETURN(const PlacedOperand source,
                         Place(from.layout, from.source));
  REMUL_ASSIGN_OR_RETURN(const PlacedOperand destination,
                         Place(to.layout, to.source));
  work_->products.push_back(Fold(0, nullptr, nullptr, 1, &source, destination));
  return absl::OkStatus();
}

absl::StatusOr<PlacedOperand> JobBuilder::Place(const Layout& layout,
                                                const Source& source) {
  if (source.tensor != nullptr) return PlaceStored(layout, source.tensor);
  std::shared_ptr<std::byte> host = source.host;
  if (host == nullptr) {
    REMUL_ASSIGN_OR_RETURN(
        host, store_.staging.Take(static_cast<int64_t>(source.bytes.size())));
    work_->repeatable = false;
    std::memcpy(host.get(), source.bytes.data(), source.bytes.size());
  }
  PlacedOperand placed{host.get(),
                       layout.dtype(),
                       Space::kHost,
                       &layout.shape(),
                       {layout.offset(), layout.strides()}};
  work_->holds.push_back(std::move(host));
  return placed;
}

absl::StatusOr<PlacedOperand> JobBuilder::PlaceStored(
    const Layout& layout, const std::shared_ptr<StoredTensor>& tensor) {
  REMUL_ASSIGN_OR_RETURN(std::byte * data, Localize(tensor));
  const Geometry& geometry = tensor->geometry();
  const DType dtype = layout.dtype();
  if (std::optional<Placement> placement = geometry.Place(layout)) {
    return PlacedOperand{data, dtype, Space::kDevice, &layout.shape(),
                         *std::move(placement)};
  }
  // The view crosses the ends of rows, so it needs them without their padding.
  const int64_t cols = geometry.cols();
  const int64_t first = layout.offset() / cols;
  const int64_t rows = CeilDiv(layout.end(), cols) - first;
  REMUL_ASSIGN_OR_RETURN(std::byte * packed,
                         NewTemporary(rows * cols * SizeOf(dtype)));
  const Block padded =
      Rows(data, dtype, geometry.rows(), cols, geometry.pitch())
          .Slice(kRows, {first, rows});
  AddMove(&padded, Rows(packed, dtype, rows, cols, cols));
  return PlacedOperand{packed,
                       dtype,
                       Space::kDevice,
                       &layout.shape(),
                       {layout.offset() - first * cols, layout.strides()}};
}

absl::StatusOr<std::byte*> JobBuilder::Localize(
    const std::shared_ptr<StoredTensor>& tensor) {
  if (std::shared_ptr<DeviceBuffer> buffer = tensor->BufferOn(heap_.index())) {
    std::byte* data = buffer->data();
    work_->holds.push_back(std::move(buffer));
    return data;
  }
  if (const auto made = work_->replicas.find(tensor);
      made != work_->replicas.end())
    return made->second->data();

  const Geometry& geometry = tensor->geometry();
  REMUL_ASSIGN_OR_RETURN(
      auto buffer, heap_.AllocateTensor(job_->caller.tenant, geometry.bytes()));
  const int64_t elements = geometry.padded_rows() * geometry.pitch();
  const Block replica =
      Rows(buffer->data(), tensor->layout().dtype(), 1, elements, elements);
  Block original = replica;
  original.data = tensor->BufferOn(tensor->Devices().front())->data();
  original.space = Space::kPeer;
  AddMove(&original, replica);
  work_->repeatable = false;
  work_->replicas.emplace(tensor, std::move(buffer));
  return replica.data;
}

absl::StatusOr<std::byte*> JobBuilder::NewTemporary(int64_t bytes) {
  REMUL_ASSIGN_OR_RETURN(auto buffer,
                         heap_.AllocateTensor(job_->caller.tenant, bytes));
  work_->repeatable = false;
  work_->holds.push_back(buffer);
  return buffer->data();
}

void JobBuilder::AddMove(const Block* from, const Block& to) {
  if (to.elements() == 0) return;
  work_->products.push_back({.c = from != nullptr ? *from : Block(),
                             .d = to,
                             .beta = from != nullptr ? 1.0 : 0.0});
}

}  // namespace remul::server
