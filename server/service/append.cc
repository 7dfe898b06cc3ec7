// AppendRows.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/job/job_builder.h"
#include "server/service/decoder.h"
#include "server/service/output_store.h"
#include "server/service/service.h"

namespace remul::server {
namespace {

absl::StatusOr<Layout> Joined(const Layout& old, const Layout& rows) {
  if (old.rank() == 0 || rows.dtype() != old.dtype() ||
      rows.rank() != old.rank() ||
      !std::equal(old.shape().begin() + 1, old.shape().end(),
                  rows.shape().begin() + 1)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("rows is %s but the tensor is %s; they may only differ "
                        "in the size of their first axis",
                        rows.ToString(), old.ToString()));
  }
  Dims shape = old.shape();
  shape[0] += rows.shape()[0];
  return In("rows", Layout::Create(old.dtype(), shape));
}

// What publishes the longer tensor.
struct Appended {
  Swap swap;
  int64_t old_rows = 0;
  // Of the new rows.
  int64_t bytes = 0;
};

// Gives the job that fills the longer tensor.
absl::StatusOr<std::unique_ptr<Job>> Prepare(
    Store& store, Scheduler& scheduler, const Caller& caller,
    const v1::AppendRowsRequest& request, Appended& appended) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  if (!request.tensor().has_name())
    return absl::InvalidArgumentError(
        "tensor.name is missing; only a named tensor can grow");
  Decoder decoder(store, caller.tenant);
  REMUL_ASSIGN_OR_RETURN(const NameEntry found,
                         In("tensor", decoder.Resolve(request.tensor())));
  REMUL_ASSIGN_OR_RETURN(const View rows,
                         In("rows", decoder.Decode(request.rows())));
  Swap& swap = appended.swap;
  swap = {{.name = found.name,
           .expiry = found.expiry,
           .on_disk = found.on_disk,
           .small_parts = found.small_parts},
          found.generation};
  if (found.preloaded)
    return In("tensor", store.names.Check(caller.tenant, swap));
  const StoredTensor& old = *found.tensor;
  REMUL_ASSIGN_OR_RETURN(Layout layout, Joined(old.layout(), rows.layout));
  REMUL_ASSIGN_OR_RETURN(Layout tail,
                         Layout::Create(layout.dtype(), rows.layout.shape(), {},
                                        old.layout().elements()));
  const int device = old.home();
  appended.old_rows = old.layout().shape()[0];
  appended.bytes = rows.layout.bytes();

  REMUL_ASSIGN_OR_RETURN(Admission admission, scheduler.Admit(caller, device));
  JobBuilder builder(store, device, caller);

  REMUL_ASSIGN_OR_RETURN(
      const StoredTensor::Extension extension,
      old.Extend(std::move(layout), caller.tenant, *store.heaps[device]));
  const auto& [longer, shared_rows] = extension;
  const int64_t cols = old.padded().cols();
  REMUL_ASSIGN_OR_RETURN(
      const Layout unshared,
      Layout::Create(old.layout().dtype(),
                     Dims{old.padded().rows() - shared_rows, cols}, {},
                     shared_rows * cols));
  REMUL_RETURN_IF_ERROR(builder.AddCopy({unshared, {.tensor = found.tensor}},
                                        {unshared, {.tensor = longer}}));
  REMUL_RETURN_IF_ERROR(
      builder.AddCopy(rows, {std::move(tail), {.tensor = longer}}));
  builder.ClearPadding(*longer, shared_rows);
  swap.entry.tensor = longer;
  std::unique_ptr<Job> job = std::move(builder).Build();
  job->admission = std::move(admission);
  REMUL_RETURN_IF_ERROR(scheduler.AdmitWork(*job));
  return job;
}

}  // namespace

void Service::AppendRows(const CallContext& context,
                         const v1::AppendRowsRequest& request,
                         v1::AppendRowsResponse& response, Done done) {
  absl::Status status = CheckOpen();
  if (status.ok())
    status = CountQueued(store_, context, 1, std::ssize(request.rows().data()));
  if (!status.ok()) return done(std::move(status));
  // Appends that raced would write the same rows of one buffer.
  const SerialQueues::Key key(context.caller.tenant, request.tensor().name());
  changes_.Enqueue(key, [this, key = key, &context, &request, &response,
                         done = std::move(done)]() mutable {
    AppendExclusively(
        context, request, response,
        [this, key, done = std::move(done)](absl::Status outcome) mutable {
          changes_.Finish(key, pool_);
          done(std::move(outcome));
        });
  });
}

void Service::AppendExclusively(const CallContext& context,
                                const v1::AppendRowsRequest& request,
                                v1::AppendRowsResponse& response, Done done) {
  auto appended = std::make_unique<Appended>();
  auto job = Prepare(store_, scheduler_, context.caller, request, *appended);
  ThreadPool* const pool = names_.PoolFor(appended->bytes);
  auto publish = [this, &context, &request, &response,
                  appended = std::move(appended),
                  done = std::move(done)](absl::Status status) mutable {
    // A caller that has given up takes the rows to be missing.
    if (status.ok()) status = context.caller.Check(Clock::now());
    bool lost_race = false;
    if (status.ok()) {
      status =
          names_.Append(context.caller, appended->swap, appended->old_rows);
      lost_race = absl::IsFailedPrecondition(status);
    }
    if (status.ok()) Describe(appended->swap.entry, *response.mutable_tensor());
    appended.reset();
    // The name was replaced or deleted meanwhile, so start from what it is now.
    if (lost_race)
      return AppendExclusively(context, request, response, std::move(done));
    done(std::move(status));
  };
  RunThenPost(std::move(job), std::move(publish), pool);
}

}  // namespace remul::server
