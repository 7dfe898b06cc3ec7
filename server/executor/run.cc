#include "server/executor/run.h"

#include <utility>

namespace remul::server {

Run::Run(std::vector<std::unique_ptr<Job>> jobs, Track track)
    : jobs_(std::move(jobs)),
      track_(track),
      products_(jobs_.front()->work->products) {
  if (jobs_.size() > 1) products_ = {&merged_.emplace(jobs_).product(), 1};
  result_.device = jobs_.front()->work->device;
  result_.merged = static_cast<int>(jobs_.size());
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
