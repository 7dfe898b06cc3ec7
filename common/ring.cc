#include "common/ring.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace remul {

static_assert(sizeof(Ring::Slot) == 512 && Rings::kBytes == 263168);

// A writer stores a size and then loads `awake`; a reader stores `awake` and
// then loads a size. All four are sequentially consistent, so one of them sees
// the other.

bool Ring::Writer::Put(std::string_view packet) {
  Slot& slot = ring_.slots[next_];
  if (packet.size() > kMostBytes || slot.size != 0) return false;
  std::memcpy(slot.bytes, packet.data(), packet.size());
  slot.size = packet.size();
  next_ = (next_ + 1) % kSlots;
  __builtin_prefetch(&ring_.slots[next_]);
  return true;
}

bool Ring::Writer::NeedsNudge() {
  return ring_.awake == 0 && ring_.awake.exchange(1) == 0;
}

void Ring::Writer::Withdraw(absl::FunctionRef<void(std::string_view)> each) {
  for (Slot& slot : ring_.slots) {
    if (const size_t size = slot.size.exchange(0); size != 0)
      each({slot.bytes, std::min(size, kMostBytes)});
  }
}

absl::StatusOr<Frame> Ring::Reader::Take(std::span<char> buffer) {
  Slot& slot = ring_.slots[next_];
  uint32_t size = slot.size;
  if (size == 0) return Frame{};
  if (size > kMostBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a slot of the ring has the size %d but holds %d "
                        "bytes; send a longer packet over the socket",
                        size, kMostBytes));
  }
  std::memcpy(buffer.data(), slot.bytes, size);
  // This fails if the packet has been withdrawn meanwhile.
  if (!slot.size.compare_exchange_strong(size, 0)) return Frame{};
  next_ = (next_ + 1) % kSlots;
  __builtin_prefetch(&ring_.slots[next_]);
  return Frame{.bytes = {buffer.data(), size}};
}

bool Ring::Reader::PrepareToSleep() {
  ring_.awake = 0;
  return ring_.slots[next_].size == 0;
}

absl::StatusOr<Rings> Rings::Map(const UniqueFd& fd, Side side) {
  REMUL_ASSIGN_OR_RETURN(const int64_t bytes,
                         SealedMemfdSize(fd, "the rings' descriptor"));
  if (bytes != kBytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the rings' memfd has %d bytes; it must have %d", bytes, kBytes));
  }
  REMUL_ASSIGN_OR_RETURN(Mapping pages, Mapping::Shared(fd.get(), kBytes));
  return Rings(std::move(pages), static_cast<int>(side));
}

Rings::Rings(Mapping pages, int own)
    : pages_(std::move(pages)),
      out_(reinterpret_cast<Ring*>(pages_.data())[own]),
      in_(reinterpret_cast<Ring*>(pages_.data())[1 - own]) {}

}  // namespace remul
