#ifndef REMUL_SERVER_SERVICE_DECODER_H_
#define REMUL_SERVER_SERVICE_DECODER_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "remul/v1/tensor.pb.h"
#include "server/job/task.h"
#include "server/service/caller_arrays.h"
#include "server/store/store.h"

namespace remul::server {

// UNIMPLEMENTED if `message` itself has a field that this server does not know,
// since ignoring an option could give a wrong result.
absl::Status CheckKnown(const google::protobuf::Message& message);

// A layout that gives a type and a shape alone.
absl::StatusOr<Layout> DecodeShape(const v1::Layout& message);

// For a `layout` field.
absl::Status CheckRank(const v1::Layout& message, const Limits& limits);

// Checks the tensors of one request, which must outlive it, and finds their
// memory. An error's message starts with the name of a field of the message.
class Decoder {
 public:
  // Finds an earlier op's output.
  using Outputs =
      absl::FunctionRef<absl::StatusOr<std::shared_ptr<StoredTensor>>(
          const v1::OpOutput&)>;

  // `arrays` are those of a streamed call.
  Decoder(Store& store, Tenant tenant, CallerArrays* arrays = nullptr)
      : store_(store), tenant_(tenant), arrays_(arrays) {}

  Tenant tenant() const { return tenant_; }
  bool has_arrays() const { return arrays_ != nullptr; }
  CallerArrays& arrays() const;

  // The result has no name if the message gave a handle.
  absl::StatusOr<NameEntry> Resolve(const v1::StoredTensor& message);
  // Unless `generation` is 0, the name must hold that one.
  absl::StatusOr<NameEntry> ResolveProgram(const std::string& name,
                                           uint64_t generation);
  absl::StatusOr<View> Decode(const v1::Tensor& message, Outputs outputs);
  // For a request that has no ops.
  absl::StatusOr<View> Decode(const v1::Tensor& message);

  // Counts something of the tenant's against --max-tensors.
  absl::StatusOr<Budget::Reservation> CountAsTensors(int64_t count) {
    return store_.budget.Reserve(store_.tensor_count, tenant_, count);
  }

  // What each name that it has met was resolved to.
  const absl::flat_hash_map<std::string_view, NameEntry>& names() const {
    return names_;
  }

  // The stored tensors, programs and regions that it has found; see
  // DropObserver.
  std::span<const void* const> sources() const { return sources_; }

 private:
  absl::StatusOr<NameEntry> ResolveName(const std::string& name,
                                        uint64_t generation, NameKind kind);

  Store& store_;
  const Tenant tenant_;
  CallerArrays* const arrays_;
  absl::flat_hash_map<std::string_view, NameEntry> names_;
  absl::InlinedVector<const void*, 4> sources_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_DECODER_H_
