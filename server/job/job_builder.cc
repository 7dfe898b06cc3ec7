#include "server/job/job_builder.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "common/status_macros.h"
#include "server/job/batch.h"

namespace remul::server {
namespace {

MatrixBatch Rows(std::byte* data, DType dtype, int64_t rows, int64_t cols,
                 int64_t pitch) {
  return {.data = data,
          .dtype = dtype,
          .size = {1, rows, cols},
          .stride = {0, pitch, 1}};
}

// With an axis of one row in front, if it has no rows.
View WithRows(const View& view) {
  if (view.layout.rank() > 1) return view;
  return {*view.layout.BroadcastTo(Dims{1, view.layout.shape()[0]}),
          view.source};
}

std::array<const std::byte*, kRoles> MoveBuffers(const std::byte* from,
                                                 const std::byte* to) {
  return {nullptr, nullptr, from, to};
}

}  // namespace

JobBuilder::JobBuilder(Store& store, int device, const Caller& caller)
    : store_(store),
      heap_(*store.heaps[device]),
      work_(std::make_shared<Work>()),
      job_(std::make_unique<Job>()) {
  job_->caller = caller;
  work_->device = device;
  job_->work = work_;
}

absl::Status JobBuilder::Allocate(StoredTensor& tensor) {
  work_->repeatable = false;
  return tensor.Allocate(job_->caller.tenant, heap_);
}

void JobBuilder::ClearPadding(const StoredTensor& tensor, int64_t first_row) {
  const PaddedLayout& padded = tensor.padded();
  if (padded.bytes() == 0) return;
  std::shared_ptr<DeviceBuffer> buffer = tensor.BufferOn(heap_.index());
  const MatrixBatch all =
      Rows(buffer->data(), tensor.layout().dtype(), padded.padded_rows(),
           padded.pitch(), padded.pitch());
  const Buffers buffers = MoveBuffers(nullptr, all.data);
  AddMove(nullptr,
          all.Slice({0, 1}, {first_row, padded.rows() - first_row},
                    {padded.cols(), padded.pitch() - padded.cols()}),
          buffers);
  if (padded.zero_tail()) {
    AddMove(
        nullptr,
        all.Slice(kRows, {padded.rows(), padded.padded_rows() - padded.rows()}),
        buffers);
  }
  work_->holds.push_back(std::move(buffer));
}

absl::Status JobBuilder::AddGemm(OutputId output, const GemmTask& task,
                                 const View& d) {
  PlacedOperands operands;
  if (d.layout.elements() > 0) {
    REMUL_ASSIGN_OR_RETURN(operands[kD], Place(d.layout, d.source));
  }
  return AddProduct(output, task, operands);
}

absl::Status JobBuilder::AddCopy(const View& from, const View& to) {
  if (to.layout.elements() == 0) return absl::OkStatus();
  PlacedOperands operands;
  REMUL_ASSIGN_OR_RETURN(operands[kC], Place(from.layout, from.source));
  REMUL_ASSIGN_OR_RETURN(operands[kD], Place(to.layout, to.source));
  AddFolded(operands, {.beta = 1});
  return absl::OkStatus();
}

absl::Status JobBuilder::AddTopK(const View& from, const TopKViews& to) {
  if (from.layout.elements() == 0) return absl::OkStatus();
  const View scores = WithRows(from);
  const TopKViews best{WithRows(to.values), WithRows(to.indices)};
  PlacedOperands operands;
  REMUL_ASSIGN_OR_RETURN(operands[kC], Place(scores.layout, scores.source));
  REMUL_RETURN_IF_ERROR(PlaceTopK(scores.layout, best, operands));
  AddFolded(operands, {.beta = 1});
  return absl::OkStatus();
}

absl::Status JobBuilder::AddTopK(OutputId output, const GemmTask& task,
                                 const TopKViews& to) {
  PlacedOperands operands;
  if (task.desc.d().elements() > 0)
    REMUL_RETURN_IF_ERROR(PlaceTopK(task.desc.d(), to, operands));
  return AddProduct(output, task, operands);
}

std::unique_ptr<Job> JobBuilder::Build() && {
  BatchProducts(*work_, levels_, heap_.device().traits());
  work_.reset();
  return std::move(job_);
}

absl::Status JobBuilder::AddProduct(OutputId output, const GemmTask& task,
                                    PlacedOperands& operands) {
  if (!operands[kD]) {
    work_->outputs.emplace_back(output, std::nullopt);
    return absl::OkStatus();
  }
  const GemmSpec& spec = task.desc.spec();
  const auto place = [&](Role role, const Layout& layout,
                         const Source& source) -> absl::Status {
    REMUL_ASSIGN_OR_RETURN(operands[role], Place(layout, source));
    return absl::OkStatus();
  };
  Product product{.beta = spec.beta, .options = spec.options};
  if (task.desc.reads_ab()) {
    for (const auto& [from, to] : task.gathers) {
      REMUL_RETURN_IF_ERROR(Allocate(*to.source.tensor));
      REMUL_RETURN_IF_ERROR(AddCopy(from, to));
      ClearPadding(*to.source.tensor);
    }
    REMUL_RETURN_IF_ERROR(place(kA, spec.a, task.a));
    REMUL_RETURN_IF_ERROR(place(kB, spec.b, task.b));
    if (spec.scale_a)
      REMUL_RETURN_IF_ERROR(place(kRowScale, *spec.scale_a, task.scale_a));
    if (spec.scale_b)
      REMUL_RETURN_IF_ERROR(place(kColScale, *spec.scale_b, task.scale_b));
    product.alpha = spec.alpha;
    product.a.conjugate = spec.conjugate_a;
    product.b.conjugate = spec.conjugate_b;
  }
  if (task.desc.reads_c()) REMUL_RETURN_IF_ERROR(place(kC, *spec.c, task.c));
  if (spec.bias) REMUL_RETURN_IF_ERROR(place(kBias, *spec.bias, task.bias));
  work_->outputs.emplace_back(output, work_->products.size());
  AddFolded(operands, std::move(product));
  return absl::OkStatus();
}

absl::Status JobBuilder::PlaceTopK(const Layout& scores, const TopKViews& to,
                                   PlacedOperands& operands) {
  operands[kD] = {nullptr,
                  scores.dtype(),
                  Space::kDevice,
                  &scores.shape(),
                  {0, Dims(scores.rank(), 0)}};
  REMUL_ASSIGN_OR_RETURN(operands[kValues],
                         Place(to.values.layout, to.values.source));
  REMUL_ASSIGN_OR_RETURN(operands[kIndices],
                         Place(to.indices.layout, to.indices.source));
  return absl::OkStatus();
}

absl::StatusOr<PlacedOperand> JobBuilder::Place(const Layout& layout,
                                                const Source& source) {
  if (source.tensor != nullptr) return PlaceStored(layout, source.tensor);
  PlacedOperand placed{source.host.get(),
                       layout.dtype(),
                       Space::kHost,
                       &layout.shape(),
                       {layout.offset(), layout.strides()}};
  if (source.host != nullptr) {
    work_->holds.push_back(source.host);
    return placed;
  }
  std::byte*& pinned = pinned_[source.bytes.data()];
  if (pinned == nullptr) {
    REMUL_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> host,
                           store_.staging.Take(std::ssize(source.bytes)));
    pinned = host.get();
    std::memcpy(pinned, source.bytes.data(), source.bytes.size());
    work_->repeatable = false;
    work_->holds.push_back(std::move(host));
  }
  placed.base = pinned;
  return placed;
}

absl::StatusOr<PlacedOperand> JobBuilder::PlaceStored(
    const Layout& layout, const std::shared_ptr<StoredTensor>& tensor) {
  REMUL_ASSIGN_OR_RETURN(std::byte * data, Localize(tensor));
  const PaddedLayout& padded = tensor->padded();
  const DType dtype = layout.dtype();
  if (std::optional<Placement> placement = padded.Place(layout)) {
    return PlacedOperand{data, dtype, Space::kDevice, &layout.shape(),
                         *std::move(placement)};
  }
  // The view crosses the ends of rows, so it needs them without their padding.
  const int64_t cols = padded.cols();
  const int64_t first = layout.offset() / cols;
  const int64_t rows = CeilDiv(layout.end(), cols) - first;
  REMUL_ASSIGN_OR_RETURN(std::byte * packed,
                         NewTemporary(rows * cols * SizeOf(dtype)));
  const MatrixBatch source =
      Rows(data, dtype, padded.rows(), cols, padded.pitch())
          .Slice(kRows, {first, rows});
  AddMove(&source, Rows(packed, dtype, rows, cols, cols),
          MoveBuffers(data, packed));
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

  const PaddedLayout& padded = tensor->padded();
  REMUL_ASSIGN_OR_RETURN(
      auto buffer, heap_.AllocateTensor(job_->caller.tenant, padded.bytes()));
  const int64_t elements = padded.padded_rows() * padded.pitch();
  const MatrixBatch replica =
      Rows(buffer->data(), tensor->layout().dtype(), 1, elements, elements);
  MatrixBatch original = replica;
  original.data = tensor->BufferOn(tensor->Devices().front())->data();
  original.space = Space::kPeer;
  AddMove(&original, replica, MoveBuffers(nullptr, replica.data));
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

void JobBuilder::AddMove(const MatrixBatch* from, const MatrixBatch& to,
                         const Buffers& buffers) {
  if (to.elements() == 0) return;
  Append({.c = from != nullptr ? *from : MatrixBatch(),
          .d = to,
          .beta = from != nullptr ? 1.0 : 0.0},
         buffers);
}

void JobBuilder::AddFolded(const PlacedOperands& operands, Product product) {
  Fold(operands, product);
  Buffers buffers = {};
  for (int role = 0; role < kRoles; ++role) {
    if (operands[role] && operands[role]->space == Space::kDevice)
      buffers[role] = operands[role]->base;
  }
  Append(std::move(product), buffers);
}

// No op reads host memory that another writes, and a buffer is complete before
// it is read.
void JobBuilder::Append(Product product, const Buffers& buffers) {
  int level = 0;
  for (const std::byte* buffer : buffers) {
    if (const auto ready = ready_.find(buffer); ready != ready_.end())
      level = std::max(level, ready->second);
  }
  for (const Role written : {kD, kValues, kIndices}) {
    if (buffers[written] != nullptr) ready_[buffers[written]] = level + 1;
  }
  levels_.push_back(level);
  work_->products.push_back(std::move(product));
}

}  // namespace remul::server
