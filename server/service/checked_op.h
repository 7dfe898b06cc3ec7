#ifndef REMUL_SERVER_SERVICE_CHECKED_OP_H_
#define REMUL_SERVER_SERVICE_CHECKED_OP_H_

#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "remul/v1/op.pb.h"
#include "server/job/task.h"
#include "server/service/decoder.h"

namespace remul::server {

// An op's output, and where it is to go.
struct CheckedOutput {
  // As the request says, or by default.
  bool IsInline() const {
    return message->inline_data() ||
           (tensor == nullptr &&
            message->destination_case() == v1::Output::DESTINATION_NOT_SET);
  }

  // The field of the op that it is.
  const char* field;
  const v1::Output* message;
  // Packed.
  Layout layout;
  // Memory that is provided for it, or else the caller's array that gets it.
  std::optional<View> region;
  std::optional<int> array;
  // Set if it is stored, or a later op reads it.
  std::shared_ptr<StoredTensor> tensor;
  int readers = 0;
  // It never exists whole: a TopK or a chain computes it on its way.
  bool fused = false;

  // Set if it is a matrix product.
  std::optional<GemmTask> gemm;
  // The index of the op's input that is its c.
  std::optional<size_t> c;
  // That of the algorithm that it has pinned.
  std::optional<uint32_t> family;
};

struct Lowering;

// An op that has passed every check that concerns it alone.
struct CheckedOp {
  struct Input {
    const char* field;
    View view;
  };

  // The field of Op that it is.
  const char* kind;
  const v1::Op* message;
  // Adds it to a job.
  absl::Status (*lower)(const CheckedOp& op, Lowering& lowering);
  absl::InlinedVector<Input, 3> inputs;
  // By number. One that is not wanted is empty.
  absl::InlinedVector<std::optional<CheckedOutput>, 1> outputs;
  // The one that it stores or runs, and the size of such a call.
  std::shared_ptr<const StoredProgram> program;
  BatchSize size;
};

// Checks the op that follows `earlier`, and gives those outputs among them that
// it reads a tensor. An error's message starts with a field of the op.
absl::StatusOr<CheckedOp> CheckOp(const v1::Op& message,
                                  std::span<CheckedOp> earlier,
                                  Decoder& decoder, const Store& store);

// Says that `status` concerns a field of op number `index`.
absl::Status InOp(size_t index, const absl::Status& status);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_CHECKED_OP_H_
