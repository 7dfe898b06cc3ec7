// The calls that move a stored tensor in chunks.

#include <algorithm>
#include <cstring>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/job/job_builder.h"
#include "server/service/decoder.h"
#include "server/service/output_store.h"
#include "server/service/service.h"

namespace remul::server {
namespace {

constexpr int64_t kChunkBytes = kMiB;

// `size_field` says what the size of `range` is.
absl::Status CheckRange(const Layout& layout, Range range,
                        const char* size_field) {
  const int64_t element = SizeOf(layout.dtype());
  if (range.begin >= 0 && range.size >= 0 &&
      range.size <= layout.bytes() - range.begin &&
      range.begin % element == 0 && range.size % element == 0) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "offset is %d and %s is %d, which are not whole elements within the %d "
      "bytes of %s",
      range.begin, size_field, range.size, layout.bytes(), layout.ToString()));
}

enum class Direction : uint8_t { kToTensor, kFromTensor };

// A job that copies between `host` and a checked range of the tensor's bytes:
// the rest of a row, whole rows, and the start of a row.
absl::StatusOr<std::unique_ptr<Job>> CopyRange(
    Store& store, int device, const Caller& caller,
    const std::shared_ptr<StoredTensor>& tensor, Range range,
    const std::shared_ptr<std::byte>& host, Direction direction) {
  JobBuilder builder(store, device, caller);

  const DType dtype = tensor->layout().dtype();
  const PaddedLayout& padded = tensor->padded();
  const int64_t row = padded.pitch() == padded.cols() ? 1 : padded.cols();
  const int64_t begin = range.begin / SizeOf(dtype);
  const int64_t end = range.end() / SizeOf(dtype);
  for (int64_t at = begin; at < end;) {
    const int64_t cols = std::min(row - at % row, end - at);
    const std::array shape = {cols == row ? (end - at) / row : 1, cols};
    REMUL_ASSIGN_OR_RETURN(Layout in_tensor,
                           Layout::Create(dtype, shape, {}, at));
    REMUL_ASSIGN_OR_RETURN(Layout in_host,
                           Layout::Create(dtype, shape, {}, at - begin));
    at += in_tensor.elements();
    const View stored{std::move(in_tensor), {.tensor = tensor}};
    const View staged{std::move(in_host), {.host = host}};
    REMUL_RETURN_IF_ERROR(direction == Direction::kToTensor
                              ? builder.AddCopy(staged, stored)
                              : builder.AddCopy(stored, staged));
  }
  return std::move(builder).Build();
}

}  // namespace

absl::Status Service::BeginUpload(const CallContext& context,
                                  const v1::BeginUploadRequest& request,
                                  v1::BeginUploadResponse& response) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  const Tenant tenant = context.caller.tenant;
  REMUL_ASSIGN_OR_RETURN(Layout layout,
                         In("layout", DecodeShape(request.layout())));
  REMUL_RETURN_IF_ERROR(CheckRank(request.layout(), limits()));
  REMUL_RETURN_IF_ERROR(CheckOpen());
  REMUL_RETURN_IF_ERROR(store_.leases.Check(tenant, request.lease()));
  REMUL_ASSIGN_OR_RETURN(
      const int device,
      scheduler_.ChooseDevice(
          request.has_device() ? std::optional(request.device()) : std::nullopt,
          {.tenant = tenant, .new_bytes = layout.bytes()}));
  std::shared_ptr<StoredTensor> tensor = store_.NewTensor(std::move(layout));
  tensor->AllowGrowth();
  REMUL_RETURN_IF_ERROR(tensor->Allocate(tenant, *store_.heaps[device]));
  REMUL_ASSIGN_OR_RETURN(*response.mutable_upload(),
                         store_.leases.Add(tenant, request.lease(),
                                           std::make_shared<Upload>(
                                               std::move(tensor), device,
                                               request.lease(), Clock::now())));
  response.set_device(device);
  return absl::OkStatus();
}

absl::Status Service::BeginStream(const CallContext& context) {
  // Two chunks, unless the budget is tiny.
  return CountQueued(
      store_, context, 0,
      std::min(2 * kChunkBytes,
               store_.budget.Limit(store_.queued, context.caller.tenant) / 8));
}

void Service::WriteChunk(const CallContext& context,
                         const v1::WriteUploadRequest& chunk, Done done) {
  const Range range{chunk.offset(), std::ssize(chunk.data())};
  std::shared_ptr<Upload> upload;
  auto job = [&]() -> absl::StatusOr<std::unique_ptr<Job>> {
    REMUL_RETURN_IF_ERROR(In("request", CheckKnown(chunk)));
    REMUL_ASSIGN_OR_RETURN(upload, store_.leases.Find<std::shared_ptr<Upload>>(
                                       context.caller.tenant, chunk.upload()));
    REMUL_RETURN_IF_ERROR(
        CheckRange(upload->tensor()->layout(), range, "the size of data"));
    if (range.size > 2 * kChunkBytes) {
      // Without its retry delay, since the stream has begun.
      const absl::Status counted = CountQueued(store_, context, 0, range.size);
      if (!counted.ok()) return absl::Status(counted.code(), counted.message());
    }
    REMUL_RETURN_IF_ERROR(upload->Claim(range, Clock::now()));
    REMUL_ASSIGN_OR_RETURN(const auto host, store_.staging.Take(range.size));
    std::memcpy(host.get(), chunk.data().data(), range.size);
    return CopyRange(store_, upload->device(), context.caller, upload->tensor(),
                     range, host, Direction::kToTensor);
  }();
  RunThenPost(std::move(job),
              [upload = std::move(upload), range,
               done = std::move(done)](absl::Status status) mutable {
                if (status.ok()) upload->MarkWritten(range);
                upload.reset();
                done(std::move(status));
              });
}

void Service::FinishUpload(const CallContext& context,
                           const v1::FinishUploadRequest& request,
                           v1::FinishUploadResponse& response, Done done) {
  const Tenant tenant = context.caller.tenant;
  std::shared_ptr<Upload> upload;
  std::unique_ptr<OutputStore> outputs;
  auto job = [&]() -> absl::StatusOr<std::unique_ptr<Job>> {
    REMUL_ASSIGN_OR_RETURN(upload,
                           store_.leases.Remove<std::shared_ptr<Upload>>(
                               tenant, request.upload()));
    REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
    REMUL_RETURN_IF_ERROR(upload->CheckComplete());
    outputs = std::make_unique<OutputStore>(store_, tenant, upload->lease());
    REMUL_RETURN_IF_ERROR(
        In("store", outputs->Add(request.store(), upload->tensor(),
                                 *response.mutable_tensor())));
    JobBuilder builder(store_, upload->device(), context.caller);
    builder.ClearPadding(*upload->tensor());
    return std::move(builder).Build();
  }();
  ThreadPool* const pool = job.ok() ? outputs->CommitPool(names_) : nullptr;
  RunThenPost(
      std::move(job),
      [this, &context, upload = std::move(upload), outputs = std::move(outputs),
       done = std::move(done)](absl::Status status) mutable {
        if (status.ok()) status = outputs->Commit(context.caller, names_);
        outputs.reset();
        upload.reset();
        done(std::move(status));
      },
      pool);
}

absl::Status Service::AbortUpload(const CallContext& context,
                                  const v1::AbortUploadRequest& request,
                                  v1::AbortUploadResponse& /*response*/) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  return store_.leases
      .Remove<std::shared_ptr<Upload>>(context.caller.tenant, request.upload())
      .status();
}

absl::StatusOr<Service::Reading> Service::BeginRead(
    const CallContext& context, const v1::ReadTensorRequest& request) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  REMUL_ASSIGN_OR_RETURN(
      NameEntry found,
      In("tensor",
         Decoder(store_, context.caller.tenant).Resolve(request.tensor())));
  const Layout& layout = found.tensor->layout();
  const Range range{
      request.offset(),
      request.has_length()
          ? request.length()
          : layout.bytes() -
                std::clamp<int64_t>(request.offset(), 0, layout.bytes())};
  REMUL_RETURN_IF_ERROR(CheckRange(layout, range, "length"));
  REMUL_RETURN_IF_ERROR(BeginStream(context));
  return Reading{std::move(found.tensor), range};
}

void Service::ReadChunk(const CallContext& context, Reading& reading,
                        HostMemory& chunk, Done done) {
  const Range range{reading.left.begin,
                    std::min(reading.left.size, kChunkBytes)};
  reading.left = {range.end(), reading.left.size - range.size};
  auto job = [&]() -> absl::StatusOr<std::unique_ptr<Job>> {
    REMUL_ASSIGN_OR_RETURN(chunk.data, store_.staging.Take(range.size));
    chunk.size = range.size;
    return CopyRange(store_, reading.tensor->home(), context.caller,
                     reading.tensor, range, chunk.data, Direction::kFromTensor);
  }();
  RunThenPost(std::move(job), std::move(done));
}

}  // namespace remul::server
