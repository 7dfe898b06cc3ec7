#include "client/cpp/transport/local/prepared_calls.h"

#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"

namespace remul::internal {
namespace {

// The cache starts afresh once it holds this much.
constexpr size_t kMostBytes = 4 << 20;
// About what a map and the heap add to an entry.
constexpr size_t kEntryBytes = 96;

}  // namespace

// `array` is an index among the signature's arrays.
struct PreparedCalls::PreparedCall {
  struct StagedInput {
    int array;
    Packing packing;
    int64_t offset;
  };
  struct Output {
    // -1 without an `out`.
    int array;
    Request::OutputForm form;
  };

  int64_t staged_bytes;
  std::vector<StagedInput> inputs;
  std::vector<Output> outputs;
  // The request's bytes with each block that it has used, by that one's serial.
  // The cache's mutex guards the map. Its entries never change or move.
  absl::node_hash_map<int64_t, std::string> messages;
};

bool PreparedCalls::Use(Request& request, StagingPool& staging,
                        StagingPool::Loan& block) {
  const Signature& signature = request.signature();
  const PreparedCall* call = nullptr;
  {
    const Lock lock(mutex_);
    const auto found = calls_.find(signature.key());
    if (found == calls_.end()) return false;
    call = found->second.get();
    if (call->staged_bytes > 0) block = staging.TakeIdle(call->staged_bytes);
    const auto message = call->messages.find(block ? block->serial : 0);
    if (message == call->messages.end()) return false;
    request.set_serialized({found->second, &message->second});
  }
  for (const auto& [array, packing, offset] : call->inputs)
    packing.Pack(signature.arrays()[array], block->data() + offset);
  for (const auto& [array, form] : call->outputs) {
    // That array came from a MutableView.
    request.AddOutput(
        form,
        array < 0 ? nullptr : const_cast<std::byte*>(signature.arrays()[array]),
        nullptr);
  }
  return true;
}

void PreparedCalls::Add(Request& request, const StagingPool::Block* block,
                        int64_t staged_bytes,
                        std::span<const int64_t> staged_at) {
  const Signature& signature = request.signature();
  if (signature.key().empty()) return;
  std::string message = request.message().SerializeAsString();
  Calls dropped;  // Freed after the lock is released.
  const Lock lock(mutex_);
  if (bytes_ > kMostBytes) {
    dropped.swap(calls_);
    bytes_ = 0;
  }
  std::shared_ptr<PreparedCall>& call = calls_[signature.key()];
  if (call == nullptr) {
    call = std::make_shared<PreparedCall>(PreparedCall{staged_bytes});
    for (int i = 0; i < std::ssize(staged_at); ++i) {
      const Request::Input& input = request.inputs()[i];
      if (staged_at[i] >= 0 && input.original == i)
        call->inputs.push_back(
            {signature.IndexOf(input.data), input.packing, staged_at[i]});
    }
    for (const Request::Output& output : request.outputs()) {
      call->outputs.push_back(
          {output.data == nullptr ? -1 : signature.IndexOf(output.data),
           output});
    }
    bytes_ += kEntryBytes + signature.key().size() + sizeof(PreparedCall) +
              std::span(call->inputs).size_bytes() +
              std::span(call->outputs).size_bytes();
  }
  const auto [entry, added] = call->messages.try_emplace(
      block != nullptr ? block->serial : 0, std::move(message));
  if (added) bytes_ += kEntryBytes + entry->second.size();
  request.set_serialized({call, &entry->second});
}

}  // namespace remul::internal
