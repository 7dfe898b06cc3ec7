#include "server/service/prepared_calls.h"

namespace remul::server {
namespace {

// No call takes more than this share of the cache.
constexpr int64_t kLeastCalls = 256;
// What the index holds for each source of a call, roughly.
constexpr size_t kBytesPerSource = 96;

// Roughly what an op points to that nothing else keeps.
size_t HeldBytes(const Op& op) {
  const auto* run = std::get_if<RunProgram>(&op);
  if (run == nullptr) return 0;
  const BoundProgram& bound = *run->bound;
  size_t bytes = bound.stored.size() * sizeof(std::byte*) +
                 bound.unpacked.size() * sizeof(MatrixBatch);
  // A chain has a program of its own.
  if (bound.program.use_count() == 1)
    bytes += bound.program->instructions.size() * sizeof(Instruction);
  for (const auto& call : run->calls)
    bytes += sizeof(*call) + call->lengths.size() * sizeof(int32_t);
  return bytes;
}

int64_t BytesOf(const PreparedCall& call) {
  size_t bytes = sizeof(call) + call.request.size() +
                 call.sources.size() * kBytesPerSource +
                 call.response.SpaceUsedLong();
  for (const auto& work : call.works) {
    bytes += sizeof(Work) + work->ops.capacity() * sizeof(Op);
    for (const Op& op : work->ops) bytes += HeldBytes(op);
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace

std::shared_ptr<const Work> PreparedCall::WorkOn(int device) const {
  for (const auto& work : works) {
    if (work->device == device) return work;
  }
  return nullptr;
}

PreparedCalls::PreparedCalls(Store& store, int64_t capacity_bytes)
    : store_(store), capacity_bytes_(capacity_bytes) {
  store_.before_drop = [this](const void* source) { Drop(source); };
}

PreparedCalls::~PreparedCalls() {
  store_.before_drop = [](const void* /*source*/) {};
}

std::shared_ptr<const PreparedCall> PreparedCalls::Find(
    Tenant tenant, std::string_view request) {
  if (!Fits(request.size())) return nullptr;
  absl::MutexLock lock(&mutex_);
  const auto found =
      by_request_.find({tenant, {request.data(), request.size()}});
  if (found == by_request_.end()) return nullptr;
  found->second->used = true;
  return found->second->call;
}

bool PreparedCalls::Fits(size_t request_bytes) const {
  return static_cast<int64_t>(request_bytes) <= capacity_bytes_ / kLeastCalls;
}

void PreparedCalls::Add(PreparedCall call, uint64_t epoch) {
  int64_t bytes = BytesOf(call);
  if (!Fits(bytes)) return;
  const auto kept = std::make_shared<PreparedCall>(std::move(call));
  absl::MutexLock lock(&mutex_);
  if (epoch != epoch_) return;
  const Key key(kept->tenant, kept->request);
  if (const auto equal = by_request_.find(key); equal != by_request_.end()) {
    const PreparedCall& old = *equal->second->call;
    if (old.WorkOn(kept->works[0]->device) != nullptr) return;
    kept->works.insert(kept->works.end(), old.works.begin(), old.works.end());
    bytes = BytesOf(*kept);
    Remove(old);
  }
  by_request_[key] = entries_.insert(entries_.begin(), {kept, bytes});
  for (const void* source : kept->sources)
    by_source_[source].insert(kept.get());
  bytes_ += bytes;
  while (bytes_ > capacity_bytes_) {
    if (std::exchange(entries_.back().used, false)) {
      entries_.splice(entries_.begin(), entries_, std::prev(entries_.end()));
    } else {
      Remove(*entries_.back().call);
    }
  }
}

void PreparedCalls::Drop(const void* source) {
  absl::MutexLock lock(&mutex_);
  ++epoch_;
  const auto users = by_source_.extract(source);
  if (users.empty()) return;
  for (const PreparedCall* call : users.mapped()) Remove(*call);
}

void PreparedCalls::Remove(const PreparedCall& call) {
  for (const void* source : call.sources) {
    const auto users = by_source_.find(source);
    if (users == by_source_.end()) continue;
    users->second.erase(&call);
    if (users->second.empty()) by_source_.erase(users);
  }
  const auto entry = by_request_.extract({call.tenant, call.request}).mapped();
  bytes_ -= entry->bytes;
  entries_.erase(entry);
}

}  // namespace remul::server
