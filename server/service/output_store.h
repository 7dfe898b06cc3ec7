#ifndef REMUL_SERVER_SERVICE_OUTPUT_STORE_H_
#define REMUL_SERVER_SERVICE_OUTPUT_STORE_H_

#include <chrono>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "remul/v1/program.pb.h"
#include "remul/v1/tensor.pb.h"
#include "server/service/durable/name_writer.h"
#include "server/store/store.h"

namespace remul::server {

// Fills in `info`, all but its handle.
void Describe(const NameEntry& entry, v1::TensorInfo& info);

// Checks a `message` that has a name, and gives the swap that stores `entry`,
// but for its expiry. An error's message starts with the name of a field.
absl::StatusOr<Swap> CheckSwap(const v1::Store& message, NameEntry entry,
                               const Store& store, Tenant tenant);

// The tensors and programs that one call is to store: all of them, once it has
// succeeded, or none.
class OutputStore {
 public:
  // `lease` is to own those without a name, and outlives this object.
  OutputStore(Store& store, Tenant tenant, const std::string& lease)
      : store_(store), tenant_(tenant), lease_(lease) {}
  OutputStore(const OutputStore&) = delete;
  OutputStore& operator=(const OutputStore&) = delete;
  // Takes back the handles that have not been committed.
  ~OutputStore();

  // Refuses now what Commit would refuse now. An error's message starts with
  // the name of a field of `message`. `info` outlives this object, and is
  // complete after Commit.
  absl::Status Add(const v1::Store& message,
                   std::shared_ptr<StoredTensor> tensor, v1::TensorInfo& info);
  // The same for a program. `message` has a name.
  absl::Status Add(const v1::Store& message,
                   std::shared_ptr<const StoredProgram> program,
                   std::string definition, v1::ProgramInfo& info);
  // Makes the handles, of which nobody can know before the reply. That leaves
  // less for Commit, which runs from cold caches after a long job. The tensors
  // must have their memory.
  absl::Status MakeHandles();
  // Where Commit has to be called, or null if any thread will do.
  ThreadPool* CommitPool(NameWriter& names) const;
  // Stores nothing for a caller who no longer waits to hear of it.
  absl::Status Commit(const Caller& caller, NameWriter& names);

 private:
  struct Unnamed {
    std::shared_ptr<StoredTensor> tensor;
    v1::TensorInfo* info;
    std::string chosen_handle;
  };
  using Info = std::variant<v1::TensorInfo*, v1::ProgramInfo*>;
  struct Named {
    std::chrono::milliseconds ttl;
    Info info;
  };

  absl::Status AddNamed(const v1::Store& message, NameEntry entry, Info info);
  absl::Status SwapNames(const Caller& caller, NameWriter& names);

  Store& store_;
  const Tenant tenant_;
  const std::string& lease_;
  std::vector<Unnamed> unnamed_;
  // These two run in step.
  std::vector<Named> named_;
  std::vector<Swap> swaps_;
  absl::flat_hash_set<std::string> names_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_OUTPUT_STORE_H_
