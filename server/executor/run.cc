#include "server/executor/run.h"

#include <utility>

#include "server/executor/merger.h"

namespace remul::server {

Run::Run(std::vector<std::unique_ptr<Job>> jobs, Track track)
    : jobs_(std::move(jobs)), track_(track), ops_(jobs_.front()->work->ops) {
  if (jobs_.size() > 1) ops_ = {&merged_.emplace(Merged(jobs_)), 1};
  result_.device = jobs_.front()->work->device;
  result_.merged = static_cast<int>(jobs_.size());
}

void Run::Describe(size_t part) {
  result_.status = absl::OkStatus();
  for (const OpInScratch& op : steps_)
    result_.status.Update(op.steps->StatusOf(part));
  result_.algorithms.clear();
  for (const auto& [output, op] : jobs_[part]->work->outputs)
    result_.algorithms.push_back(
        {output, {family_, op ? steps_[*op].steps->algorithm() : 0}});
}

void Run::StopIfUnwanted(Time now) {
  absl::Status status;
  for (const auto& job : jobs_) {
    status = job->caller.Check(now);
    if (status.ok()) return;
  }
  Stop(status);
}

}  // namespace remul::server
