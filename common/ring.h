#ifndef REMUL_COMMON_RING_H_
#define REMUL_COMMON_RING_H_

// The local lane's way for small packets, which needs no system call while both
// sides are awake. docs/protocol.md gives the layout and the rules.

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/frame.h"
#include "common/mapping.h"

namespace remul {

// A LocalRequest or LocalResponse with `nudge` alone.
inline constexpr std::string_view kNudge("\x7a\x00", 2);

// How often a thread that polls a ring also looks at the socket. That takes a
// system call, during which a packet in the ring would wait.
inline constexpr std::chrono::microseconds kSocketPeriod{2};

// Packets going one way, in memory that starts as zeros. Each end is for one
// thread at a time, and is safe whatever the other process writes there.
struct Ring {
  static constexpr size_t kSlots = 256;
  static constexpr size_t kMostBytes = 508;

  struct Slot {
    // 0 while it is free.
    std::atomic<uint32_t> size;
    char bytes[kMostBytes];
  };

  class Writer;
  class Reader;

  // 0 if the reader has to be nudged.
  alignas(sizeof(Slot)) std::atomic<uint32_t> awake;
  alignas(sizeof(Slot)) Slot slots[kSlots];
};

class Ring::Writer {
 public:
  explicit Writer(Ring& ring) : ring_(ring) {}

  // False if the packet is too long or the ring is full. It is not empty.
  bool Put(std::string_view packet);
  // Due after a Put. If true, the caller must send kNudge over the socket,
  // unless that is full. Thread-safe.
  bool NeedsNudge();
  // Takes back the packets that the reader has not taken, and now never will.
  // No Put may follow.
  void Withdraw(absl::FunctionRef<void(std::string_view)> each);

 private:
  Ring& ring_;
  size_t next_ = 0;
};

class Ring::Reader {
 public:
  explicit Reader(Ring& ring) : ring_(ring) {}

  // As ReceiveFrame. `buffer` has kMostBytes or more.
  absl::StatusOr<Frame> Take(std::span<char> buffer);
  // Asks for a nudge with the next packet. Only if true may the reader sleep.
  bool PrepareToSleep();

 private:
  Ring& ring_;
  size_t next_ = 0;
};

// One side's ends of a connection's two rings.
class Rings {
 public:
  static constexpr int64_t kBytes = 2 * sizeof(Ring);
  // Which of the two it writes.
  enum class Side : uint8_t { kClient, kServer };

  // INVALID_ARGUMENT unless `fd` is a sealed memfd of kBytes.
  static absl::StatusOr<Rings> Map(const UniqueFd& fd, Side side);

  Ring::Writer& out() { return out_; }
  Ring::Reader& in() { return in_; }

 private:
  Rings(Mapping pages, int own);

  Mapping pages_;
  // Apart, as different threads use them.
  alignas(128) Ring::Writer out_;
  alignas(128) Ring::Reader in_;
};

}  // namespace remul

#endif  // REMUL_COMMON_RING_H_
