#include "server/service/index/compaction.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/service/index/editor.h"
#include "server/service/index/segments.h"

namespace remul::server {
namespace {

// How long memory that is needed waits for the searches which still read it.
constexpr std::chrono::seconds kPatience(2);

// The share of it that compaction would free.
double Waste(const Segment& segment) {
  return segment.removed == segment.size()
             ? 1
             : static_cast<double>(segment.removed) /
                   static_cast<double>(segment.capacity());
}

// Null unless one wastes more than `least`.
const Segment* MostWasteful(const IndexTable& table, double least) {
  const auto found = std::ranges::max_element(
      table.segments, {}, [](const auto& segment) { return Waste(*segment); });
  return found != table.segments.end() && Waste(**found) > least ? found->get()
                                                                 : nullptr;
}

absl::Status Compact(const Compactor& compactor, const Segment& segment) {
  IndexEditor editor(compactor.store, compactor.copier, compactor.tenant,
                     compactor.index);
  REMUL_RETURN_IF_ERROR(editor.Vacate(segment));
  REMUL_ASSIGN_OR_RETURN(auto next, editor.Finish());
  if (!compactor.publish(next))
    return absl::NotFoundError("name has been deleted or replaced meanwhile");
  editor.Keep();
  compactor.index = std::move(next);
  return absl::OkStatus();
}

}  // namespace

void Compactor::Tidy() const {
  while (const Segment* segment = MostWasteful(*index->table, 0.25)) {
    if (!Compact(*this, *segment).ok()) return;
  }
}

absl::Status Compactor::MakeRoom(int64_t rows) const {
  for (int64_t room; (room = RoomInRows(store, tenant, *index)) < rows;) {
    int64_t removed = 0;
    for (const auto& segment : index->table->segments)
      removed += segment->removed;
    if (room + removed < rows) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "vectors has %d rows, which take %d bytes each, but the devices have "
          "room for %d (--device-memory, or the tenant's quota); remove rows, "
          "or delete other names",
          rows, RowBytes(index->format), room + removed));
    }
    const Segment& segment = *MostWasteful(*index->table, 0);
    const std::weak_ptr memory = segment.vectors;
    REMUL_RETURN_IF_ERROR(Compact(*this, segment));
    for (const Time until = Clock::now() + kPatience;
         !memory.expired() && Clock::now() < until;)
      std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return absl::OkStatus();
}

}  // namespace remul::server
