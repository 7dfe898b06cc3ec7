#include "server/executor/executor.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "common/status_macros.h"
#include "server/executor/cost.h"
#include "server/executor/issue_tile.h"

namespace remul::server {
namespace {

// Enough to keep the device busy. Whatever is not issued can still be merged,
// overtaken or cancelled.
constexpr size_t kExpressSteps = 2;
constexpr size_t kBulkSteps = 6;
constexpr size_t kBulkStepsToCompute = 4;
// How often scratch may come free and go to others while a run waits for it.
constexpr uint64_t kMostPasses = 8;

}  // namespace

Track Executor::TrackOf(const Job& job) const {
  // The express scratch may be too small for cuts that are fixed.
  return IsSmall(job.estimated_seconds, device_.traits()) &&
                 absl::c_none_of(job.work->products,
                                 [](const Product& product) {
                                   return product.options.deterministic;
                                 })
             ? Track::kExpress
             : Track::kBulk;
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
    run.family_ = family_;
    const absl::StatusOr<bool> ready = Prepare(run);
    run.Stop(ready.status());
    if (!ready.ok() || !*ready) return !ready.ok();
    run.started_ = now;
  }
  if (idle()) polled_ = now;
  Stages stages(device_, run.track());
  run.Stop(Issue(run, stages));
  const absl::StatusOr<StepMarks> marks = stages.Finish();
  lost_.Update(marks.status());
  run.Stop(marks.status());
  if (marks.ok()) {
    run.issued_.compute = marks->compute;
    run.issued_.download = std::max(run.issued_.download, marks->download);
    ++run.steps_in_flight_;
    StepsOf(run.track()).push_back({&run, *marks});
  }
  return true;
}

absl::StatusOr<int64_t> Executor::LayOutScratch(Run& run,
                                                int64_t scratch_limit) const {
  // Products take the two ends of the scratch by turns, so that one can upload
  // while the one before it computes.
  if (absl::c_count_if(run.products_, [](const Product& product) {
        return product.multiplies() || product.selects();
      }) > 1)
    scratch_limit /= 2;
  int64_t total = 0;
  int64_t previous = 0;
  run.tilings_.clear();
  for (const Product& product : run.products_) {
    REMUL_ASSIGN_OR_RETURN(
        const Tiling tiling,
        ChooseTiling(product, device_.traits(), scratch_limit));
    run.tilings_.emplace_back(tiling, 0);
    if (tiling.scratch_bytes > 0)
      total = std::max(total, std::exchange(previous, tiling.scratch_bytes) +
                                  tiling.scratch_bytes);
  }
  bool at_end = false;
  for (auto& [tiling, offset] : run.tilings_) {
    if (tiling.scratch_bytes > 0 && std::exchange(at_end, !at_end))
      offset = total - tiling.scratch_bytes;
  }
  return total;
}

absl::StatusOr<bool> Executor::Prepare(Run& run) {
  if (run.track() == Track::kExpress) {
    REMUL_RETURN_IF_ERROR(
        LayOutScratch(run, heap_.express_scratch().size).status());
    run.expected_ = std::chrono::duration_cast<Clock::duration>(
        std::chrono::duration<double>(
            EstimateSeconds(run.products_, device_.traits())));
    return true;
  }
  while (true) {
    // It makes do with most of what is free, so that a short job can start
    // beside a long one.
    const int64_t limit = heap_.ScratchLimit();
    const int64_t free = heap_.Size() - heap_.Used();
    absl::StatusOr<int64_t> bytes =
        LayOutScratch(run, std::clamp(free - free / 8, limit / 16, limit));
    if (!bytes.ok()) bytes = LayOutScratch(run, limit);
    REMUL_RETURN_IF_ERROR(bytes.status());
    if (*bytes > 0 && first_in_line_ != nullptr && first_in_line_ != &run)
      break;
    auto scratch = heap_.AllocateScratch(run.caller().tenant, *bytes);
    if (scratch.ok()) {
      run.scratch_ = *std::move(scratch);
      run.waiting_.reset();
      holders_ += *bytes > 0 ? 1 : 0;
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
  const bool held = run.scratch_ != nullptr && run.scratch_->size > 0;
  run.scratch_.reset();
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
    const Clock::duration own =
        bulk.empty() ? elapsed : std::clamp(run.expected_, {}, elapsed);
    run.expected_ -= own;
    run.device_time_ += own;
    elapsed -= own;
  }
  if (!bulk.empty()) bulk.front().run->device_time_ += elapsed;
}

absl::Status Executor::Issue(Run& run, Stages& stages) {
  const Product& product = run.products_[run.next_product_];
  const auto& [tiling, offset] = run.tilings_[run.next_product_];
  if (!run.cursor_) run.cursor_.emplace(product, tiling);
  const Tile& tile = run.cursor_->tile();
  if (tile.opens_block) {
    // A block may take the scratch of any before it but the last.
    const StepMarks earlier = std::exchange(run.before_block_, run.issued_);
    if (tiling.scratch_bytes > 0)
      REMUL_RETURN_IF_ERROR(stages.WaitFor(earlier));
  }
  std::byte* scratch = run.track() == Track::kExpress
                           ? heap_.express_scratch().data()
                           : run.scratch_->data();
  REMUL_RETURN_IF_ERROR(IssueTile(product, tiling, tile, scratch + offset,
                                  device_, plans_,
                                  run.choices_[run.next_product_], stages));
  if (!run.cursor_->Advance()) {
    run.cursor_.reset();
    ++run.next_product_;
  }
  return absl::OkStatus();
}

absl::Status Executor::Poll(Time now) {
  const Clock::duration elapsed = now - std::exchange(polled_, now);
  Book(elapsed);
  for (const Track track : {Track::kExpress, Track::kBulk}) {
    if (lost_.ok() && !StepsOf(track).empty()) lost_ = Retire(track, elapsed);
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

absl::Status Executor::Retire(Track track, Clock::duration elapsed) {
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
    --steps.front().run->steps_in_flight_;
    steps.pop_front();
  }
  return absl::OkStatus();
}

}  // namespace remul::server
