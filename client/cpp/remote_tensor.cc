#include "remul/remote_tensor.h"

#include "client/cpp/cluster/names.h"
#include "client/cpp/results.h"

namespace remul {
namespace {

using internal::After;
using internal::Daemon;
using internal::StoredView;
using internal::ViewSteps;

RemoteTensor Then(const StoredView& view, ViewSteps::Step step) {
  return Wrap(view.tensor, view.steps.Then(std::move(step)));
}

// Fetches into `out`, or without one into a new array.
absl::StatusOr<Array> Fetch(const Operand& tensor, const OutputOptions& options,
                            absl::Duration timeout) {
  const auto cluster = Daemon::Of(*tensor.stored()->tensor).cluster();
  if (cluster == nullptr) return internal::ClientGone();
  const auto encode = [&](internal::Request& request) {
    return AddCopy("tensor", tensor, {"out", options}, request);
  };
  const auto decode = [](internal::Results results) {
    return results.Take().array;
  };
  return internal::RunCall<Array>(*cluster, After(timeout), encode, decode);
}

}  // namespace

DType RemoteTensor::dtype() const {
  return view_->tensor->version().whole.dtype();
}

Dims RemoteTensor::shape() const {
  return view_->steps.Apply(view_->tensor->version().whole).shape();
}

uint64_t RemoteTensor::generation() const {
  return view_->tensor->version().generation;
}

const std::string& RemoteTensor::name() const { return view_->tensor->name(); }

bool RemoteTensor::preloaded() const { return view_->tensor->preloaded(); }

RemoteTensor RemoteTensor::Transposed() const {
  return Then(*view_, {ViewSteps::Kind::kTranspose});
}

RemoteTensor RemoteTensor::Permuted(const Dims& axes) const {
  return Then(*view_, {ViewSteps::Kind::kPermute, axes});
}

RemoteTensor RemoteTensor::Reshaped(const Dims& shape) const {
  return Then(*view_, {ViewSteps::Kind::kReshape, shape});
}

RemoteTensor RemoteTensor::Slice(int axis, Bound begin, Bound end,
                                 int64_t step) const {
  return Then(*view_, ViewSteps::Slice(axis, begin, end, step));
}

absl::StatusOr<RemoteTensor> RemoteTensor::Snapshot(
    absl::Duration timeout) const {
  internal::TensorRef& tensor = *view_->tensor;
  if (!tensor.follows() || tensor.preloaded()) return *this;
  REMUL_ASSIGN_OR_RETURN(
      auto held,
      Daemon::Of(tensor).Find(tensor.name(), /*hold=*/true, After(timeout)));
  tensor.set_version(held->version());
  return Wrap(std::move(held), view_->steps);
}

absl::StatusOr<Array> RemoteTensor::Read(absl::Duration timeout) const {
  return Fetch(*this, {}, timeout);
}

absl::Status RemoteTensor::ReadInto(const MutableView& out,
                                    absl::Duration timeout) const {
  return Fetch(*this, {.out = out}, timeout).status();
}

absl::Status RemoteTensor::Delete(absl::Duration timeout) const {
  return internal::Delete(*view_->tensor, 0, After(timeout));
}

}  // namespace remul
