#ifndef REMUL_SERVER_SERVICE_CHECKED_OP_H_
#define REMUL_SERVER_SERVICE_CHECKED_OP_H_

#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "remul/v1/op.pb.h"
#include "server/core/gemm_desc.h"
#include "server/job/job_builder.h"
#include "server/service/decoder.h"

namespace remul::server {

// An op's output, and where it is to go.
struct CheckedOutput {
  // As the request says, or by default.
  bool IsInline() const {
    return message->inline_data() ||
           (!region && tensor == nullptr && !message->has_inline_data());
  }

  // The field of the op that it is.
  const char* field;
  const v1::Output* message;
  // Packed.
  Layout layout;
  std::optional<View> region;
  // Set if it is stored, or a later op reads it.
  std::shared_ptr<StoredTensor> tensor;
};

// An op that has passed every check that concerns it alone.
struct CheckedOp {
  struct Input {
    const char* field;
    View view;
  };

  // "gemm" or "copy".
  const char* kind;
  // Not set for a copy.
  std::optional<GemmDesc> gemm;
  // a, b and perhaps c; or the source of a copy.
  absl::InlinedVector<Input, 3> inputs;
  CheckedOutput output;
};

// Checks the op that follows `earlier`, and gives those outputs among them that
// it reads a tensor. An error's message starts with a field of the op.
absl::StatusOr<CheckedOp> CheckOp(const v1::Op& op,
                                  std::span<CheckedOp> earlier,
                                  Decoder& decoder, const Store& store);

// Refuses ops that would write to memory which they also read or write
// elsewhere.
absl::Status CheckOverlaps(std::span<const CheckedOp> ops);

// Says that `status` concerns a field of op number `index`.
absl::Status InOp(size_t index, const absl::Status& status);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_CHECKED_OP_H_
