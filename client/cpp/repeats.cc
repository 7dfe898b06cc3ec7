#include "client/cpp/repeats.h"

#include <utility>

namespace remul::internal {
namespace {

// With the limit on a signature's length, this bounds the memory.
constexpr int kMostRequests = 4096;

absl::string_view KeyOf(Request& request) {
  const std::string_view key = request.signature().key();
  return {key.data(), key.size()};
}

}  // namespace

// `array` is an index among the signature's arrays.
struct Repeats::Known {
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

  std::string serialized;
  absl::InlinedVector<StagedInput, 1> inputs;
  absl::InlinedVector<Output, 1> outputs;
};

bool Repeats::Recall(Request& request) {
  Signature& signature = request.signature();
  // Only the address of a shared array shows in a request.
  for (const std::byte* data : signature.arrays()) {
    const Region* region = arrays_.empty() ? nullptr : arrays_.Find(data, 1);
    signature.AddNumber(region != nullptr ? region->serial() : 0);
    if (region != nullptr) signature.AddNumber(data - region->data());
  }
  std::shared_ptr<const Known> known = Find(request);
  if (known == nullptr) {
    request.block().Return(/*reusable=*/true);
    return false;
  }
  for (const auto& [array, packing, offset] : known->inputs)
    packing.Pack(signature.arrays()[array], request.block().data() + offset);
  for (const auto& [array, form] : known->outputs) {
    // That array came from a MutableView.
    request.AddOutput(
        form,
        array < 0 ? nullptr : const_cast<std::byte*>(signature.arrays()[array]),
        nullptr);
  }
  request.set_serialized({known, &known->serialized});
  return true;
}

std::shared_ptr<const Repeats::Known> Repeats::Find(Request& request) {
  const Lock lock(mutex_);
  const auto kind = kinds_.find(KeyOf(request));
  if (kind == kinds_.end()) return nullptr;
  const auto& [bytes, by_block] = kind->second;
  if (bytes > 0) request.block() = staging_.TakeIdle(bytes);
  const auto known = by_block.find(request.block().id());
  return known == by_block.end() ? nullptr : known->second;
}

void Repeats::Remember(Request& request, int64_t bytes) {
  const Signature& signature = request.signature();
  if (signature.key().empty()) return;
  const auto known = std::make_shared<Known>();
  known->serialized = request.message().SerializeAsString();
  for (int i = 0; i < std::ssize(request.inputs()); ++i) {
    const Request::Input& input = request.inputs()[i];
    if (input.place.region == nullptr && input.original == i) {
      known->inputs.push_back(
          {signature.IndexOf(input.data), input.packing, input.place.offset});
    }
  }
  for (const Request::Output& output : request.outputs()) {
    known->outputs.push_back(
        {output.data == nullptr ? -1 : signature.IndexOf(output.data), output});
  }
  request.set_serialized({known, &known->serialized});

  Kinds dropped;  // Freed after the lock is released.
  const Lock lock(mutex_);
  if (count_ == kMostRequests) {
    dropped.swap(kinds_);
    count_ = 0;
  }
  Kind& kind = kinds_.try_emplace(KeyOf(request), Kind{bytes}).first->second;
  if (kind.by_block.try_emplace(request.block().id(), known).second) ++count_;
}

}  // namespace remul::internal
