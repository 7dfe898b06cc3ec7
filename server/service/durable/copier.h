#ifndef REMUL_SERVER_SERVICE_DURABLE_COPIER_H_
#define REMUL_SERVER_SERVICE_DURABLE_COPIER_H_

#include <deque>
#include <future>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/job/job_builder.h"
#include "server/scheduler/scheduler.h"

namespace remul::server {

// Moves matrices between stored tensors and a stream of bytes in row-major
// order, by ordinary jobs and through a few MiB of staging memory. It blocks,
// so it is not for a device's or a transport's thread.
class Copier {
 public:
  // Takes, or fills, the next bytes.
  using Stream = absl::FunctionRef<absl::Status(std::span<char>)>;

  // It gives up when `caller` does.
  Copier(Store& store, Scheduler& scheduler, const Caller& caller)
      : store_(store), scheduler_(scheduler), caller_(caller) {}
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  ~Copier() { Wait().IgnoreError(); }

  absl::Status Fetch(const View& matrix, Stream sink);
  // `matrices` are one or more of one type and shape, in new tensors on one
  // device. Each gets the same values, by the time that Wait returns.
  absl::Status Fill(std::span<const View> matrices, Stream source);

  JobBuilder NewJob(int device) const {
    return {store_, device, {.tenant = caller_.tenant}};
  }
  // Jobs that have been started may run in any order.
  absl::Status Start(JobBuilder builder);
  absl::Status Wait() { return WaitUntilLeft(0); }

 private:
  absl::Status WaitUntilLeft(size_t jobs);

  Store& store_;
  Scheduler& scheduler_;
  const Caller caller_;
  std::deque<std::future<absl::Status>> running_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_DURABLE_COPIER_H_
