#ifndef REMUL_SERVER_SERVICE_OP_CHECKER_H_
#define REMUL_SERVER_SERVICE_OP_CHECKER_H_

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "server/service/checked_op.h"

namespace remul::server {

// Fills in the inputs and outputs of one CheckedOp, for the check of its kind.
// An error's message starts with `field`.
class OpChecker {
 public:
  OpChecker(CheckedOp& op, std::span<CheckedOp> earlier, Decoder& decoder,
            const Store& store)
      : op_(op), earlier_(earlier), decoder_(decoder), store_(store) {}

  CheckedOp& op() const { return op_; }
  Decoder& decoder() const { return decoder_; }
  const Store& store() const { return store_; }

  absl::StatusOr<View> AddInput(const char* field, const v1::Tensor& tensor);
  // `layout` is packed.
  absl::Status AddOutput(const char* field, const v1::Output& message,
                         const Layout& layout);

 private:
  absl::StatusOr<std::shared_ptr<StoredTensor>> FindOutput(
      const v1::OpOutput& message);
  absl::Status CheckOutput(CheckedOutput& output);

  CheckedOp& op_;
  std::span<CheckedOp> earlier_;
  Decoder& decoder_;
  const Store& store_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_OP_CHECKER_H_
