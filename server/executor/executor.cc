#include "server/executor/executor.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "common/status_macros.h"
#include "server/executor/move.h"
#include "server/executor/ops/dispatch.h"

namespace remul::server {
namespace {

// Enough to keep the device busy. Whatever is not issued can still be merged,
// overtaken or cancelled.
constexpr size_t kExpressSteps = 2;
constexpr size_t kBulkSteps = kMostStepsInFlight;
constexpr size_t kBulkStepsToCompute = 4;
// How often scratch may come free and go to others while a run waits for it.
constexpr uint64_t kMostPasses = 8;
constexpr size_t kMostHistories = 8192;
// Links differ far more than their estimates do, and a smaller tile seldom
// shortens a copy. So time spent on copying counts for less.
constexpr double kCopyWeight = 0.25;

}  // namespace

Track Executor::TrackOf(const Job& job) const {
  if (job.cost->bulk_only ||
      !IsSmall(job.cost->worst_seconds, device_.traits()))
    return Track::kBulk;
  const StepHistory* history = FindHistory(job);
  return history != nullptr && history->overran_express() ? Track::kBulk
                                                          : Track::kExpress;
}

const StepHistory* Executor::FindHistory(const Job& job) const {
  const auto found = histories_.find({job.caller.tenant, job.cost->signature});
  return found == histories_.end() ? nullptr : found->second.get();
}

bool Executor::MustWait(const Run& run) const {
  return run.wants_steps() &&
         ((run.waiting_ && run.waiting_->second == releases_) ||
          (run.steps_in_flight_ > 0 &&
           (run.changing_track_ || run.history_->on_trial())));
}

bool Executor::MustWait(const Job& job) const {
  if (idle()) return false;
  const StepHistory* history = FindHistory(job);
  return history != nullptr && history->on_trial();
}

bool Executor::HasRoom(Track track) const {
  const auto& steps = steps_[static_cast<int>(track)];
  if (track == Track::kExpress) return steps.size() < kExpressSteps;
  return steps.size() < kBulkStepsToCompute ||
         (steps.size() < kBulkSteps &&
          steps[steps.size() - kBulkStepsToCompute].marks.compute <=
              reached_[static_cast<int>(track)].compute);
}

bool Executor::Step(Run& run, Time now) {
  if (!run.started_) {
    if (run.history_ == nullptr) Open(run);
    const absl::StatusOr<bool> ready = Prepare(run);
    run.Stop(ready.status());
    if (!ready.ok() || !*ready) return !ready.ok();
    run.started_ = now;
  }
  if (idle()) polled_ = now;
  if (StepsOf(run.track()).empty())
    waiting_since_[static_cast<int>(run.track())].store(
        now, std::memory_order_relaxed);
  if (run.track() == Track::kExpress &&
      Seconds(now - *run.started_) > ExpressLimit(run) && LeaveExpress(run))
    return false;
  run.changing_track_ = false;
  run.history_->NoteIssued();
  Stages stages(device_, run.track(), run.marks_);
  const absl::StatusOr<double> estimate = Issue(run, stages);
  run.Stop(estimate.status());
  FinishIssuing(run, stages, estimate.value_or(0));
  return true;
}

void Executor::Open(Run& run) {
  const DeviceTraits& traits = device_.traits();
  const Cost& first = *run.jobs_.front()->cost;
  run.family_ = family_;
  run.estimated_seconds_ =
      run.merged_ ? EstimateCost(run.ops_, traits).seconds : first.seconds;
  if (histories_.size() >= kMostHistories) histories_.clear();
  auto& history = histories_[{run.caller().tenant, first.signature}];
  if (history == nullptr)
    history = std::make_shared<StepHistory>(traits.step_seconds);
  run.history_ = history;
}

double Executor::ExpressLimit(const Run& run) const {
  // Beside bulk steps, each of its launches may have to wait for one of theirs.
  return 2 * run.estimated_seconds_ +
         (run.beside_bulk_ ? 4.5 : 0.5) * device_.traits().step_seconds;
}

bool Executor::LeaveExpress(Run& run) {
  const int64_t bytes = run.scratch_bytes_;
  auto scratch = heap_.AllocateScratch(run.caller().tenant, bytes);
  if (!scratch.ok()) return false;
  run.scratch_ = *std::move(scratch);
  holders_ += bytes > 0 ? 1 : 0;

  Stages stages(device_, Track::kExpress, run.marks_);
  const auto all_of = [&](const DeviceBuffer& buffer) {
    return MatrixBatch::Rows(buffer.data(), DType::kI8, 1, bytes, bytes);
  };
  if (bytes > 0)
    run.Stop(Move(device_, Stream::kExpress, all_of(heap_.express_scratch()),
                  all_of(*run.scratch_)));
  FinishIssuing(run, stages, 0);
  run.track_ = Track::kBulk;
  run.changing_track_ = true;
  run.marks_ = {};
  return true;
}

void Executor::FinishIssuing(Run& run, Stages& stages,
                             double estimated_seconds) {
  const absl::StatusOr<StepMarks> marks = stages.Finish();
  lost_.Update(marks.status());
  run.Stop(marks.status());
  if (!marks.ok()) return;
  ++run.steps_in_flight_;
  StepsOf(run.track()).push_back({&run, *marks, estimated_seconds});
}

absl::Status Executor::LayOutScratch(Run& run, int64_t scratch_limit) const {
  // Ops take the two ends of the scratch by turns, so that one can upload while
  // the one before it computes.
  for (const int64_t op_limit : {scratch_limit, scratch_limit / 2}) {
    run.scratch_bytes_ = 0;
    run.steps_.clear();
    int64_t previous = 0;
    for (const Op& op : run.ops_) {
      REMUL_ASSIGN_OR_RETURN(auto steps, CutOp(op, device_.traits(), op_limit));
      if (const int64_t bytes = steps->scratch_bytes(); bytes > 0)
        run.scratch_bytes_ = std::max(run.scratch_bytes_,
                                      std::exchange(previous, bytes) + bytes);
      run.steps_.push_back({std::move(steps)});
    }
    if (run.scratch_bytes_ <= scratch_limit) break;
  }
  bool at_end = false;
  for (auto& [steps, offset] : run.steps_) {
    if (steps->scratch_bytes() > 0 && std::exchange(at_end, !at_end))
      offset = run.scratch_bytes_ - steps->scratch_bytes();
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Executor::Prepare(Run& run) {
  if (run.track() == Track::kExpress) {
    const absl::Status status =
        LayOutScratch(run, heap_.express_scratch().size);
    if (absl::IsResourceExhausted(status)) {
      run.track_ = Track::kBulk;
      return false;
    }
    REMUL_RETURN_IF_ERROR(status);
    run.expected_ = FromSeconds(run.estimated_seconds_);
    return true;
  }
  while (true) {
    // It makes do with most of what is free, so that a short job can start
    // beside a long one.
    const int64_t limit = heap_.ScratchLimit();
    const int64_t free = heap_.Size() - heap_.Used();
    absl::Status status =
        LayOutScratch(run, std::clamp(free - free / 8, limit / 16, limit));
    if (!status.ok()) status = LayOutScratch(run, limit);
    if (absl::IsResourceExhausted(status) &&
        heap_.replicas().EvictOne(std::nullopt, run.jobs_[0]->work->replicas))
      continue;
    REMUL_RETURN_IF_ERROR(status);
    const int64_t bytes = run.scratch_bytes_;
    if (bytes > 0 && first_in_line_ != nullptr && first_in_line_ != &run) break;
    auto scratch = heap_.AllocateScratch(run.caller().tenant, bytes);
    if (scratch.ok()) {
      run.scratch_ = *std::move(scratch);
      run.waiting_.reset();
      holders_ += bytes > 0 ? 1 : 0;
      if (first_in_line_ == &run) {
        first_in_line_ = nullptr;
        ++releases_;
      }
      return true;
    }
    if (holders_ > 0) break;
    // Another thread may have stored a tensor meanwhile.
    if (heap_.ScratchLimit() >= limit) return scratch.status();
  }
  run.waiting_ = {run.waiting_ ? run.waiting_->first : releases_, releases_};
  if (first_in_line_ == nullptr &&
      releases_ - run.waiting_->first >= kMostPasses)
    first_in_line_ = &run;
  return false;
}

void Executor::Release(Run& run) {
  if (run.started_ && !run.failed() && run.track() == Track::kBulk &&
      run.measured_seconds_ <=
          run.estimated_seconds_ + device_.traits().step_seconds / 4)
    run.history_->set_overran_express(false);
  const bool held = run.scratch_ != nullptr && run.scratch_->size > 0;
  run.scratch_.reset();
  run.emulator_ = {};
  holders_ -= held ? 1 : 0;
  if (held || first_in_line_ == &run) ++releases_;
  if (first_in_line_ == &run) first_in_line_ = nullptr;
}

void Executor::Book(Clock::duration elapsed) {
  const auto& express = StepsOf(Track::kExpress);
  const auto& bulk = StepsOf(Track::kBulk);
  if (!express.empty()) {
    // Beside a large product, a small one mostly waits for its turn on the
    // device.
    Run& run = *express.front().run;
    run.beside_bulk_ |= !bulk.empty();
    const Clock::duration own =
        bulk.empty() ? elapsed : std::clamp(run.expected_, {}, elapsed);
    run.expected_ -= own;
    run.device_time_ += own;
    elapsed -= own;
  }
  if (!bulk.empty()) bulk.front().run->device_time_ += elapsed;
}

absl::StatusOr<double> Executor::Issue(Run& run, Stages& stages) {
  const auto& [steps, offset] = run.steps_[run.next_op_];
  if (!run.op_seconds_) {
    run.op_seconds_ =
        run.ops_.size() == 1
            ? run.estimated_seconds_
            : EstimateCost(run.ops_.subspan(run.next_op_, 1), device_.traits())
                  .seconds;
    if (steps->scratch_bytes() > 0) REMUL_RETURN_IF_ERROR(stages.BeginBlock());
  }
  const double op_seconds = *run.op_seconds_;
  const DeviceBuffer& scratch =
      run.scratch_ != nullptr ? *run.scratch_ : heap_.express_scratch();
  StepContext context{
      device_,
      plans_,
      captures_,
      run.emulator_,
      stages,
      scratch.data() + offset,
      std::min(run.history_->most_estimate() / op_seconds, 1.0)};
  REMUL_ASSIGN_OR_RETURN(const double share, steps->IssueNext(context));
  if (steps->done()) {
    run.op_seconds_.reset();
    run.emulator_.ForgetBlock();
    ++run.next_op_;
  }
  return share * op_seconds;
}

absl::Status Executor::Poll(Time now) {
  const Clock::duration elapsed = now - std::exchange(polled_, now);
  Book(elapsed);
  for (const Track track : {Track::kExpress, Track::kBulk}) {
    if (lost_.ok() && !StepsOf(track).empty())
      lost_ = Retire(track, now, elapsed);
  }
  if (lost_.ok()) return lost_;
  for (auto& steps : steps_) {
    for (const StepInFlight& step : std::exchange(steps, {})) {
      step.run->Stop(absl::UnavailableError(lost_.message()));
      --step.run->steps_in_flight_;
    }
  }
  return lost_;
}

absl::Status Executor::Retire(Track track, Time now, Clock::duration elapsed) {
  auto& steps = StepsOf(track);
  StepMarks& reached = reached_[static_cast<int>(track)];

  // The time since the last poll goes to the step that each stream was on then.
  const auto first_behind = [&](Mark StepMarks::*stage) {
    return absl::c_find_if(steps, [&](const StepInFlight& step) {
      return step.marks.*stage > reached.*stage;
    });
  };
  const auto uploading = first_behind(&StepMarks::upload);
  const auto computing = first_behind(&StepMarks::compute);
  const auto downloading = first_behind(&StepMarks::download);
  if (uploading != steps.end()) uploading->run->result_.copying += elapsed;
  if (computing < uploading) computing->run->result_.computing += elapsed;
  if (downloading < computing &&
      (uploading == steps.end() || uploading->run != downloading->run)) {
    downloading->run->result_.copying += elapsed;
  }

  if (track == Track::kExpress) {
    REMUL_ASSIGN_OR_RETURN(reached.compute, device_.Reached(Stream::kExpress));
  } else {
    REMUL_ASSIGN_OR_RETURN(reached.upload, device_.Reached(Stream::kUpload));
    REMUL_ASSIGN_OR_RETURN(reached.compute, device_.Reached(Stream::kCompute));
    REMUL_ASSIGN_OR_RETURN(reached.download,
                           device_.Reached(Stream::kDownload));
  }
  while (!steps.empty() && steps.front().marks.compute <= reached.compute &&
         steps.front().marks.download <= reached.download) {
    const StepInFlight& step = steps.front();
    step.run->history_->AddStep(step.estimated_seconds, step.measured_seconds);
    step.run->measured_seconds_ += step.measured_seconds;
    --step.run->steps_in_flight_;
    steps.pop_front();
    waiting_since_[static_cast<int>(track)].store(
        steps.empty() ? Time::max() : now, std::memory_order_relaxed);
  }
  if (!steps.empty()) Measure(steps.front(), track, elapsed);
  return absl::OkStatus();
}

void Executor::Measure(StepInFlight& oldest, Track track,
                       Clock::duration elapsed) {
  if (!std::exchange(oldest.seen, true)) return;
  const StepMarks& reached = reached_[static_cast<int>(track)];
  const bool computes = oldest.marks.upload <= reached.upload &&
                        oldest.marks.compute > reached.compute;
  oldest.measured_seconds += Seconds(elapsed) * (computes ? 1 : kCopyWeight);
  const Run& run = *oldest.run;
  if (track == Track::kExpress &&
      run.measured_seconds_ + oldest.measured_seconds > ExpressLimit(run))
    run.history_->set_overran_express(true);
}

}  // namespace remul::server
