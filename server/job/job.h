#ifndef REMUL_SERVER_JOB_JOB_H_
#define REMUL_SERVER_JOB_JOB_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/core/algorithm.h"
#include "server/core/caller.h"
#include "server/core/recycler.h"
#include "server/job/cost.h"
#include "server/job/ops.h"
#include "server/store/budget.h"
#include "server/store/stored_tensor.h"

namespace remul::server {

// An output of a request's op.
struct OutputId {
  int op;
  int output;
};

// How a job ended.
struct Result {
  absl::Status status;
  int device = 0;
  Clock::duration queued{};
  Clock::duration running{};
  Clock::duration copying{};
  Clock::duration computing{};
  // How many jobs ran as one.
  int merged = 1;
  // For each output that is a matrix product, what computed it.
  absl::InlinedVector<std::pair<OutputId, Algorithm>, 1> algorithms;
};

// A request as one device runs it: ops, in order, and what keeps their
// memory alive.
struct Work {
  int device = 0;
  absl::InlinedVector<Op, 1> ops;
  // For each output that is a matrix product, the index of its op. It has
  // none if it is empty.
  absl::InlinedVector<std::pair<OutputId, std::optional<size_t>>, 1> outputs;
  absl::InlinedVector<std::shared_ptr<const void>, 4> holds;
  // Those that it reads. It runs once they are filled.
  std::vector<std::shared_ptr<Replica>> replicas;
  // It has no memory of its own, so several jobs may run it, even at once.
  bool repeatable = true;
};

// A job's place in its device's queue.
struct Admission {
  Budget::Reservation place;
  Budget::Reservation time;
};

// One run of some work, for one caller.
struct Job final {
  static void* operator new(size_t /*bytes*/) { return Recycler<Job>::Take(); }
  static void operator delete(void* job) { Recycler<Job>::Give(job); }

  // Ends a job none of whose steps is unfinished on the device.
  static void Complete(std::unique_ptr<Job> job, const Result& result) {
    // Its memory is free by the time that the caller hears of it.
    auto done = std::move(job->done);
    job.reset();
    done(result);
  }

  Caller caller;
  std::shared_ptr<const Work> work;
  Admission admission;
  // Called once. It must not block, but may submit other jobs.
  absl::AnyInvocable<void(const Result&)> done;

  // The scheduler estimates it, unless it is known from an equal job.
  std::optional<Cost> cost;
  // Set when it is submitted.
  Time admitted;
  // How long it is expected to hold up its queue, going by measured speed.
  double expected_seconds = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_JOB_H_
