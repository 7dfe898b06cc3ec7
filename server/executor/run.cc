#include "server/executor/run.h"

#include <utility>

namespace remul::server {

Run::Run(std::vector<std::unique_ptr<Job>> jobs, Track track)
    : jobs_(std::move(jobs)),
      track_(track),
      products_(jobs_.front()->work->products) {
  if (jobs_.size() > 1) products_ = {&merged_.emplace(Merged(jobs_)), 1};
  choices_.resize(products_.size());
  result_.device = jobs_.front()->work->device;
  result_.merged = static_cast<int>(jobs_.size());
}

void Run::NameAlgorithms(const Work& work) {
  result_.algorithms.clear();
  for (const auto& [output, product] : work.outputs)
    result_.algorithms.push_back(
        {output, {family_, product ? choices_[*product].algorithm : 0}});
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
