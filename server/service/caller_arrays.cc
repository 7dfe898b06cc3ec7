#include "server/service/caller_arrays.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace remul::server {
namespace {

Dims WithoutOnes(Dims shape) {
  shape.erase(std::remove(shape.begin(), shape.end(), 1), shape.end());
  return shape;
}

}  // namespace

void CallerArrays::Add(std::shared_ptr<StoredTensor> stand_in) {
  by_tensor_[stand_in.get()] = size();
  arrays_.push_back({std::move(stand_in)});
}

std::optional<int> CallerArrays::Find(const Source& source) const {
  const auto found = by_tensor_.find(source.tensor.get());
  if (found == by_tensor_.end()) return std::nullopt;
  return found->second;
}

absl::StatusOr<std::shared_ptr<StoredTensor>> CallerArrays::UseAsInput(
    int index) {
  REMUL_RETURN_IF_ERROR(Claim(index, Use::kInput));
  return tensor(index);
}

absl::Status CallerArrays::UseAsOutput(int index, const Layout& result) {
  REMUL_RETURN_IF_ERROR(Claim(index, Use::kOutput));
  if (layout(index).dtype() == result.dtype() &&
      WithoutOnes(layout(index).shape()) == WithoutOnes(result.shape()))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("array is %d, which is %s, but the result is %s", index,
                      layout(index).ToString(), result.ToString()));
}

absl::Status CallerArrays::Claim(int index, Use use) {
  if (index < 0 || index >= size()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("array is %d, but the call has %d; only an "
                        "ExecuteStreamRequest lists arrays",
                        index, size()));
  }
  const Use before = std::exchange(arrays_[index].use, use);
  if (before == Use::kNone) {
    int64_t& bytes = use == Use::kInput ? input_bytes_ : output_bytes_;
    bytes = std::min(bytes + layout(index).bytes(), int64_t{1} << 60);
  } else if (before == Use::kOutput || use == Use::kOutput) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "array is %d, which is used before; an output needs one of its own",
        index));
  }
  return absl::OkStatus();
}

}  // namespace remul::server
