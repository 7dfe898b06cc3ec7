#include "client/cpp/base/process.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <utility>

namespace remul::internal {

// Entries are reused, and never freed.
struct SharedRange::Entry {
  // 0 while it is unused.
  std::atomic<int64_t> process;
  std::atomic<const std::byte*> begin;
  std::atomic<const std::byte*> end;
  Entry* next;
};

namespace {

using Id = std::atomic<int64_t>;

struct KnownSocket {
  std::string address;
  std::string socket;
  KnownSocket* next;
};

struct Leaked {
  std::shared_ptr<void> owner;
  Leaked* next;
};

constinit std::atomic<Leaked*> leaked = nullptr;
constinit std::atomic<SharedRange::Entry*> ranges = nullptr;
constinit std::atomic<KnownSocket*> sockets = nullptr;
// The id that this process has last seen as its own, and that of the first
// process to make a range.
constinit Id last_id = 0;
constinit Id first_sharer = 0;

template <typename Node>
Node* Push(std::atomic<Node*>& list, Node* node) {
  while (!list.compare_exchange_weak(node->next, node)) {
  }
  return node;
}

// A word that the kernel clears in a child, which is quicker to ask than
// getpid. Null where the kernel cannot.
Id* WipedWord() {
  static constinit std::atomic<void*> page = nullptr;
  if (page == nullptr) {
    void* made = mmap(nullptr, sizeof(Id), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (madvise(made, sizeof(Id), MADV_WIPEONFORK) != 0) made = MAP_FAILED;
    void* none = nullptr;
    page.compare_exchange_strong(none, made);
  }
  return page == MAP_FAILED ? nullptr : static_cast<Id*>(page.load());
}

}  // namespace

int64_t Process::CurrentId() {
  Id* const word = WipedWord();
  if (int64_t none = 0; word != nullptr && *word == 0)
    word->compare_exchange_strong(none, last_id + 1);
  const int64_t id = word != nullptr ? word->load() : getpid();
  if (last_id != id) last_id = id;
  return id;
}

absl::Status Process::Check() const {
  if (!forked()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked after the client was made, and its connections "
      "are the parent's; connect again here");
}

void Leak(std::shared_ptr<void> owner) {
  Push(leaked, new Leaked{std::move(owner)});
}

SharedRange::SharedRange(const std::byte* data, int64_t bytes) {
  const int64_t id = Process::CurrentId();
  int64_t none = 0;
  first_sharer.compare_exchange_strong(none, id);
  entry_ = ranges;
  while (entry_ != nullptr &&
         (entry_->process != 0 ||
          !entry_->process.compare_exchange_strong(none = 0, id)))
    entry_ = entry_->next;
  if (entry_ == nullptr) entry_ = Push(ranges, new Entry{id});
  entry_->begin = data;
  entry_->end = data + bytes;
}

SharedRange::~SharedRange() {
  entry_->end = nullptr;
  entry_->process = 0;
}

bool SharedRange::IsInherited(const std::byte* data) {
  const int64_t id = last_id;
  if (first_sharer == id) return false;
  for (const Entry* entry = ranges; entry != nullptr; entry = entry->next) {
    if (data < entry->end && data >= entry->begin && entry->process != id)
      return true;
  }
  return false;
}

void RememberSocket(const std::string& address, const std::string& socket) {
  if (RememberedSocket(address) != socket)
    Push(sockets, new KnownSocket{address, socket});
}

std::string RememberedSocket(const std::string& address) {
  for (const KnownSocket* known = sockets; known != nullptr;
       known = known->next) {
    if (known->address == address) return known->socket;
  }
  return "";
}

}  // namespace remul::internal
