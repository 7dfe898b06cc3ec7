#include "server/service/transfer/pipeline.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace remul::server {
namespace {

constexpr int64_t kLeastFrameBytes = 512 * kKiB;
constexpr int64_t kMostFrameBytes = 2 * kMiB;
constexpr int kFramePieces = 256;
constexpr int64_t kAlignment = 256;
// So that stages without bytes are bounded too.
constexpr int64_t kMostStages = 128;
constexpr double kAheadSeconds = 0.02;
// What it takes a link for until it knows better.
constexpr double kQuickLinkBytesPerSecond = 1.6e9;
// How late it may notice that the caller has given up.
constexpr absl::Duration kTick = absl::Milliseconds(10);

int64_t BytesOf(const std::vector<Stage::Part>& parts) {
  int64_t bytes = 0;
  for (const Stage::Part& part : parts)
    bytes += RoundUp(part.bytes, kAlignment);
  return bytes;
}

// Each frame costs the caller some time, but a short transfer needs several on
// each carrier, or its copies and its encryption would not overlap.
int64_t FrameBytes(const Pipeline::Way& way) {
  const int64_t share = way.bytes / std::ssize(way.carriers);
  return std::clamp(RoundUp(share / 4, kAlignment), kLeastFrameBytes,
                    kMostFrameBytes);
}

// The first that is about to run out of frames, or else the one with the
// fewest. So a slow link gets few: many would share it unevenly, and stages
// wait for the slowest.
size_t ChooseCarrier(const Carriers& carriers,
                     std::span<const int64_t> pushed) {
  const auto waiting = [&](size_t i) {
    return pushed[i] - carriers[i]->frames_moved();
  };
  std::pair<int64_t, size_t> best{waiting(0), 0};
  for (size_t i = 1; i < carriers.size() && best.first >= 2; ++i)
    best = std::min(best, {waiting(i), i});
  return best.second;
}

}  // namespace

Pipeline::Pipeline(Store& store, Scheduler& scheduler, const Caller& caller,
                   Options options)
    : store_(store),
      scheduler_(scheduler),
      caller_(caller),
      options_(std::move(options)),
      carriers_(options_.up.carriers),
      pushed_up_(options_.up.carriers.size()),
      pushed_down_(options_.down.carriers.size()),
      total_{.device = options_.device} {
  carriers_.insert(carriers_.end(), options_.down.carriers.begin(),
                   options_.down.carriers.end());
}

Pipeline::~Pipeline() {
  stopped_ = true;
  for (const auto& carrier : carriers_) carrier->Break();
  for (; ended_ < submitted_; ++ended_) {
    while (!At(ended_).ended) options_.progress->Wait(kTick);
  }
}

absl::Status Pipeline::Add(Stage stage) {
  const int64_t input_bytes = BytesOf(stage.inputs);
  const int64_t bytes = input_bytes + BytesOf(stage.outputs);
  REMUL_RETURN_IF_ERROR(WaitUntil([&] {
    return entries_.empty() ||
           (held_bytes_ + bytes <= options_.window_bytes &&
            added_ - retired_ < kMostStages &&
            static_cast<double>(asked_bytes_ - used_bytes_) < MostAhead());
  }));
  REMUL_RETURN_IF_ERROR(TakeStaging(stage.inputs));
  REMUL_RETURN_IF_ERROR(TakeStaging(stage.outputs));
  Entry& entry = entries_.emplace_back();
  entry.arrived = Push(stage.inputs, options_.up, pushed_up_);
  entry.stage = std::move(stage);
  entry.bytes = bytes;
  entry.after = barrier_;
  held_bytes_ += bytes;
  asked_bytes_ += input_bytes;
  ++added_;
  return absl::OkStatus();
}

absl::Status Pipeline::TakeMemory(absl::FunctionRef<absl::Status()> take) {
  while (true) {
    absl::Status status = take();
    if (!absl::IsResourceExhausted(status) || entries_.empty()) return status;
    REMUL_RETURN_IF_ERROR(
        WaitUntil([this, before = retired_] { return retired_ > before; }));
  }
}

absl::StatusOr<Result> Pipeline::Finish() {
  for (const auto& carrier : options_.up.carriers) carrier->Push({}, {});
  REMUL_RETURN_IF_ERROR(WaitUntil([this] { return ended_ == added_; }));
  for (const auto& carrier : options_.down.carriers) carrier->Push({}, {});
  REMUL_RETURN_IF_ERROR(WaitUntil([this] {
    return absl::c_all_of(carriers_, [](const auto& carrier) {
      return carrier->state() == Carrier::State::kFinished;
    });
  }));
  return total_;
}

absl::Status Pipeline::TakeStaging(std::vector<Stage::Part>& parts) {
  if (parts.empty()) return absl::OkStatus();
  return TakeMemory([&]() -> absl::Status {
    REMUL_ASSIGN_OR_RETURN(const auto memory,
                           store_.staging.Take(BytesOf(parts)));
    std::byte* next = memory.get();
    for (Stage::Part& part : parts) {
      part.memory = {memory, next};
      next += RoundUp(part.bytes, kAlignment);
    }
    return absl::OkStatus();
  });
}

Pipeline::Marks Pipeline::Push(const std::vector<Stage::Part>& parts,
                               const Way& way, Marks& pushed) {
  const Carriers& carriers = way.carriers;
  Marks marks(carriers.size());
  if (carriers.empty()) return marks;
  const int64_t frame_bytes = FrameBytes(way);
  v1::Frame frame;
  std::vector<HostMemory> memory;
  int64_t room = frame_bytes;
  const auto send = [&] {
    const size_t next = ChooseCarrier(carriers, pushed);
    marks[next] = pushed[next] =
        carriers[next]->Push(frame, std::exchange(memory, {}));
    frame.Clear();
    room = frame_bytes;
  };
  for (const auto& [array, box, bytes, data] : parts) {
    for (int64_t at = 0; at < bytes;) {
      const int64_t length = std::min(bytes - at, room);
      v1::Piece& piece = *frame.add_pieces();
      piece.set_array(array);
      piece.mutable_start()->Add(box.start.begin(), box.start.end());
      piece.mutable_shape()->Add(box.shape.begin(), box.shape.end());
      piece.set_offset(at);
      piece.set_length(length);
      memory.push_back({{data, data.get() + at}, length});
      at += length;
      // Rounded, so that what is left of the frame holds whole elements.
      room -= RoundUp(length, kAlignment);
      if (room == 0 || frame.pieces_size() == kFramePieces) send();
    }
  }
  if (!memory.empty()) send();
  return marks;
}

bool Pipeline::Reached(const Marks& marks, const Carriers& carriers) {
  for (size_t i = 0; i < marks.size(); ++i) {
    if (marks[i] > 0 && carriers[i]->frames_moved() < marks[i]) return false;
  }
  return true;
}

// Enough to hide the round trip. On a slow link, more would only delay the
// first stage, which shares it with all the others, and so delay every result.
double Pipeline::MostAhead() const {
  const double trip = Seconds(round_trip_);
  const double rate =
      static_cast<double>(used_bytes_) / Seconds(Clock::now() - begun_);
  return std::max({static_cast<double>(options_.window_bytes) / 16,
                   used_bytes_ < options_.window_bytes / 2
                       ? trip * kQuickLinkBytesPerSecond
                       : 0,
                   rate * (kAheadSeconds + 4 * trip)});
}

absl::Status Pipeline::WaitUntil(absl::FunctionRef<bool()> condition) {
  while (true) {
    const Time now = Clock::now();
    REMUL_RETURN_IF_ERROR(caller_.Check(now));
    if (round_trip_.count() == 0 && !options_.up.carriers.empty() &&
        options_.up.carriers[0]->activity() > 0)
      round_trip_ = now - begun_;
    REMUL_RETURN_IF_ERROR(Advance());
    if (condition()) return absl::OkStatus();
    REMUL_RETURN_IF_ERROR(CheckCarriers(now));
    options_.progress->Wait(kTick);
  }
}

absl::Status Pipeline::Advance() {
  while (ended_ < submitted_ && At(ended_).ended) {
    Entry& entry = At(ended_++);
    REMUL_RETURN_IF_ERROR(entry.result.status);
    Sum(entry.result);
    delivered_ |= !entry.stage.outputs.empty();
    entry.sent = Push(std::exchange(entry.stage.outputs, {}), options_.down,
                      pushed_down_);
    active_ = Clock::now();
  }
  while (submitted_ < added_ && At(submitted_).after <= ended_ &&
         Reached(At(submitted_).arrived, options_.up.carriers))
    REMUL_RETURN_IF_ERROR(Submit(At(submitted_)));
  while (retired_ < ended_ &&
         Reached(entries_.front().sent, options_.down.carriers)) {
    held_bytes_ -= entries_.front().bytes;
    entries_.pop_front();
    ++retired_;
  }
  return absl::OkStatus();
}

absl::Status Pipeline::Submit(Entry& entry) {
  Caller caller = caller_;
  caller.cancelled = &stopped_;
  JobBuilder builder(store_, options_.device, caller);
  REMUL_RETURN_IF_ERROR(entry.stage.lower(entry.stage, builder));
  // The job holds what it needs.
  entry.stage.lower = nullptr;
  used_bytes_ += BytesOf(entry.stage.inputs);
  entry.stage.inputs.clear();
  std::unique_ptr<Job> job = std::move(builder).Build();
  job->done = [&entry, progress = options_.progress](const Result& result) {
    entry.result = result;
    entry.ended = true;
    progress->Notify();
  };
  if (submitted_++ == 0) started_ = Clock::now();
  scheduler_.Submit(std::move(job));
  return absl::OkStatus();
}

void Pipeline::Sum(const Result& result) {
  if (ended_ == 1) total_.queued = result.queued;
  total_.running = Clock::now() - started_ - total_.queued;
  total_.copying += result.copying;
  total_.computing += result.computing;
  for (const auto& [id, algorithm] : result.algorithms) {
    if (described_.emplace(id.op, id.output).second)
      total_.algorithms.emplace_back(id, algorithm);
  }
}

absl::Status Pipeline::CheckCarriers(Time now) {
  int64_t activity = 0;
  for (const auto& carrier : carriers_) {
    if (carrier->state() == Carrier::State::kBroken) {
      return absl::UnavailableError(
          "a connection that carried the call's arrays broke");
    }
    activity += carrier->activity();
  }
  if (std::exchange(activity_, activity) != activity || ended_ < submitted_)
    active_ = now;
  if (now - active_ < store_.limits.upload_idle) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrFormat(
      "the call's arrays did not move for %d ms (--upload-idle-ms)",
      store_.limits.upload_idle.count()));
}

}  // namespace remul::server
