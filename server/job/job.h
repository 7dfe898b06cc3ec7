#ifndef REMUL_SERVER_JOB_JOB_H_
#define REMUL_SERVER_JOB_JOB_H_

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/core/block.h"
#include "server/core/caller.h"
#include "server/store/budget.h"
#include "server/store/stored_tensor.h"

namespace remul::server {

// The one operation that every op is lowered to: d = alpha * a @ b + beta * c,
// over blocks of one batch size. With alpha = 0 there is no a or b, and with
// beta = 0 no c; so it is also a copy, or fills d with zeros. No block is
// empty.
struct Product {
  // A batch axis that the blocks have no room for.
  struct Loop {
    int64_t size;
    // In elements, for a, b, c and d.
    std::array<int64_t, 4> stride;
  };

  bool multiplies() const { return alpha != 0; }
  int64_t k() const { return multiplies() ? a.size[kCols] : 0; }
  // How often the loops repeat it.
  int64_t repeats() const {
    int64_t count = 1;
    for (const Loop& loop : loops) count *= loop.size;
    return count;
  }

  Block a;
  Block b;
  Block c;
  Block d;
  double alpha = 0;
  double beta = 0;
  std::vector<Loop> loops;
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
};

// A request as one device runs it: products, in order, and what keeps their
// memory alive.
struct Work {
  int device = 0;
  absl::InlinedVector<Product, 1> products;
  absl::InlinedVector<std::shared_ptr<const void>, 4> holds;
  // Copies of stored tensors that it makes on its device.
  absl::flat_hash_map<std::shared_ptr<StoredTensor>,
                      std::shared_ptr<DeviceBuffer>>
      replicas;
  // It has no memory of its own, so several jobs may run it, even at once.
  bool repeatable = true;
};

// One run of some work, for one caller.
struct Job {
  // Ends a job none of whose steps is unfinished on the device.
  static void Complete(std::unique_ptr<Job> job, const Result& result) {
    if (result.status.ok()) {
      for (const auto& [tensor, buffer] : job->work->replicas)
        tensor->AddBuffer(result.device, buffer);
    }
    // Its memory is free by the time that the caller hears of it.
    auto done = std::move(job->done);
    job.reset();
    done(result);
  }

  Caller caller;
  std::shared_ptr<const Work> work;
  Budget::Reservation queued_bytes;
  // Called once, with no lock held. It must not block.
  absl::AnyInvocable<void(const Result&)> done;

  // Set on admission.
  Time admitted;
  double estimated_seconds = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_JOB_H_
