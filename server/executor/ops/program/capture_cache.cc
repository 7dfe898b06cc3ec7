#include "server/executor/ops/program/capture_cache.h"

#include <bit>

#include "common/status_macros.h"

namespace remul::server {
namespace {

// Fewer are no quicker for being captured.
constexpr int64_t kLeastLaunches = 3;
// A capture takes as long as this many uses without one.
constexpr int kUsesUntilCaptured = 3;
// Better algorithms gain far less, and may concern other products.
constexpr int kUsesUntilRenewed = 256;

}  // namespace

absl::Status CaptureCache::Launch(const Launcher& launcher, Stream stream,
                                  Range instructions) {
  const auto one_by_one = [&] {
    for (int64_t i = instructions.begin; i < instructions.end(); ++i) {
      const Instruction& instruction = launcher.bound.program->instructions[i];
      REMUL_RETURN_IF_ERROR(launcher.Launch(
          stream, instruction, {0, launcher.ExtentOf(instruction)}));
    }
    return absl::OkStatus();
  };
  if (launcher.device.traits().is_host || instructions.size < kLeastLaunches)
    return one_by_one();
  Entry& entry = Find(launcher, stream, instructions);
  if (entry.captured == nullptr
          ? ++entry.uses == kUsesUntilCaptured
          : entry.improvements != launcher.plans.improvements() &&
                ++entry.uses == kUsesUntilRenewed) {
    // A capture that fails has queued nothing, so the launches can follow it.
    entry.captured =
        launcher.device.Capture(stream, one_by_one).value_or(nullptr);
    entry.improvements = launcher.plans.improvements();
    entry.uses = 0;
  }
  return entry.captured != nullptr
             ? launcher.device.Replay(stream, *entry.captured)
             : one_by_one();
}

CaptureCache::Entry& CaptureCache::Find(const Launcher& launcher, Stream stream,
                                        Range instructions) {
  const std::shared_ptr<const Program>& program = launcher.bound.program;
  // Its cost tells most programs apart, and the rest take turns in one entry.
  key_ = {static_cast<int64_t>(stream),
          instructions.begin,
          instructions.size,
          launcher.arena.rows(),
          launcher.arena.sequences(),
          std::bit_cast<int64_t>(program->cost.row),
          reinterpret_cast<intptr_t>(launcher.base)};
  for (const auto buffers :
       {std::span(launcher.bound.stored), launcher.packed}) {
    for (const std::byte* buffer : buffers)
      key_.push_back(reinterpret_cast<intptr_t>(buffer));
  }
  const auto [found, added] = by_key_.try_emplace(key_);
  if (added) {
    found->second =
        entries_.insert(entries_.begin(), {key_, program, instructions.size});
    for (launches_ += instructions.size;
         launches_ > most_launches_ && entries_.size() > 1;
         entries_.pop_back()) {
      launches_ -= entries_.back().launches;
      by_key_.erase(entries_.back().key);
    }
    return entries_.front();
  }
  entries_.splice(entries_.begin(), entries_, found->second);
  Entry& entry = entries_.front();
  if (entry.program != program && *entry.program != *program)
    entry = {key_, program, instructions.size};
  entry.program = program;
  return entry;
}

}  // namespace remul::server
