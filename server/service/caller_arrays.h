#ifndef REMUL_SERVER_SERVICE_CALLER_ARRAYS_H_
#define REMUL_SERVER_SERVICE_CALLER_ARRAYS_H_

#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/job/task.h"

namespace remul::server {

// The arrays that a streamed call leaves with its caller. In checked ops, a
// tensor without memory stands for each. An error's message starts with
// "array".
class CallerArrays {
 public:
  void Add(std::shared_ptr<StoredTensor> stand_in);

  int size() const { return static_cast<int>(arrays_.size()); }
  const Layout& layout(int index) const { return tensor(index)->layout(); }
  const std::shared_ptr<StoredTensor>& tensor(int index) const {
    return arrays_[index].tensor;
  }
  // The array that `source` stands for, if any.
  std::optional<int> Find(const Source& source) const;
  // Of the arrays that ops read, and of those that they write.
  int64_t input_bytes() const { return input_bytes_; }
  int64_t output_bytes() const { return output_bytes_; }

  absl::StatusOr<std::shared_ptr<StoredTensor>> UseAsInput(int index);
  // `result` is packed.
  absl::Status UseAsOutput(int index, const Layout& result);

 private:
  enum class Use : uint8_t { kNone, kInput, kOutput };
  struct Array {
    std::shared_ptr<StoredTensor> tensor;
    Use use = Use::kNone;
  };

  absl::Status Claim(int index, Use use);

  std::vector<Array> arrays_;
  absl::flat_hash_map<const StoredTensor*, int> by_tensor_;
  int64_t input_bytes_ = 0;
  int64_t output_bytes_ = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_CALLER_ARRAYS_H_
