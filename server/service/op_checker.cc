#include "server/service/op_checker.h"

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/field.h"

namespace remul::server {

absl::StatusOr<View> OpChecker::AddInput(const char* field,
                                         const v1::Tensor& tensor) {
  REMUL_ASSIGN_OR_RETURN(
      View view,
      In(field, decoder_.Decode(tensor, [this](const v1::OpOutput& output) {
        return FindOutput(output);
      })));
  op_.inputs.push_back({field, view});
  return view;
}

absl::Status OpChecker::AddOutput(const char* field, const v1::Output& message,
                                  const Layout& layout) {
  return In(field,
            CheckOutput(
                op_.outputs.emplace_back(CheckedOutput{field, &message, layout})
                    .value()));
}

absl::StatusOr<std::shared_ptr<StoredTensor>> OpChecker::FindOutput(
    const v1::OpOutput& message) {
  if (message.op() < 0 || message.op() >= std::ssize(earlier_)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("op is %d, but an op can only read those before it, "
                        "of which there are %d",
                        message.op(), earlier_.size()));
  }
  auto& outputs = earlier_[message.op()].outputs;
  if (message.output() < 0 || message.output() >= std::ssize(outputs) ||
      !outputs[message.output()]) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "output is %d, but op %d gives no output of that number",
        message.output(), message.op()));
  }
  CheckedOutput& output = *outputs[message.output()];
  ++output.readers;
  if (output.tensor == nullptr) output.tensor = store_.NewTensor(output.layout);
  return output.tensor;
}

absl::Status OpChecker::CheckOutput(CheckedOutput& output) {
  const v1::Output& message = *output.message;
  const Layout& layout = output.layout;
  REMUL_RETURN_IF_ERROR(CheckKnown(message));
  if (message.has_store()) output.tensor = store_.NewTensor(layout);
  if (message.has_array()) {
    output.array = message.array();
    return decoder_.arrays().UseAsOutput(message.array(), layout);
  }
  if (!message.has_region()) return absl::OkStatus();
  if (!message.region().has_region())
    return absl::InvalidArgumentError(
        "region.source is not a region; no other can be written to");
  REMUL_ASSIGN_OR_RETURN(output.region,
                         In("region", decoder_.Decode(message.region())));
  const Layout& given = output.region->layout;
  if (given.dtype() != layout.dtype() || given.shape() != layout.shape()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("region.layout is %s but the result is %s",
                        given.ToString(), layout.ToString()));
  }
  if (!given.IsWritable()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("region.layout is %s, whose elements may overlap; "
                        "each stride must step over the finer axes",
                        given.ToString()));
  }
  return absl::OkStatus();
}

}  // namespace remul::server
