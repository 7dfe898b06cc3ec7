#include "client/cpp/transport/grpc/lane.h"

#include <algorithm>
#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cpp/transport/grpc/streams.h"
#include "common/retry.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

using Input = Request::Input;
using Output = Request::Output;

// Above this, several connections make up for a stream's extra round trips.
constexpr int64_t kMaxInlineBytes = 3 << 20;
// Up to this much for `out` arrays is held back until all of it has arrived, so
// that a failure leaves them untouched. Beyond it the memory matters more.
constexpr int64_t kMaxHeldBackBytes = 128 << 20;
// What a tensor adds to a message beside its elements, at most.
constexpr int64_t kTensorOverhead = 256;

// The arrays of a request that are too large to go inline, by index.
struct Streamed {
  std::vector<int> inputs;
  std::vector<int> outputs;

  bool none() const { return inputs.empty() && outputs.empty(); }
};

// Puts into the message all that fits it and its response.
Streamed BindInline(Request& request, int64_t max_message_bytes) {
  const int64_t free_bytes =
      max_message_bytes -
      static_cast<int64_t>(request.message().ByteSizeLong()) -
      kTensorOverhead *
          (std::ssize(request.inputs()) + std::ssize(request.outputs()) + 1);
  int64_t room = free_bytes;
  const auto fits = [&room](int64_t bytes) {
    if (bytes > 0 && bytes > std::min(room, kMaxInlineBytes)) return false;
    room -= bytes;
    return true;
  };
  Streamed streamed;
  for (int i = 0; i < std::ssize(request.inputs()); ++i) {
    const Input& input = request.inputs()[i];
    SetLayout(input.geometry, input.packing.strides(), 0,
              *input.message->mutable_layout());
    if (fits(input.packing.bytes())) {
      std::string& data = *input.message->mutable_data();
      data.resize(input.packing.bytes());
      input.packing.Pack(input.data, reinterpret_cast<std::byte*>(data.data()));
    } else {
      streamed.inputs.push_back(i);
    }
  }
  room = free_bytes;
  for (int i = 0; i < std::ssize(request.outputs()); ++i) {
    const Output& output = request.outputs()[i];
    if (!output.fetch) continue;
    if (fits(output.geometry.bytes())) {
      output.message->set_inline_data(true);
    } else {
      streamed.outputs.push_back(i);
    }
  }
  return streamed;
}

absl::Status CollectInline(Request& request) {
  for (Output& output : request.outputs()) {
    if (!output.message->inline_data()) continue;
    const std::string& data = request.ResultOf(output).data();
    if (std::ssize(data) != output.geometry.bytes())
      return absl::InternalError("the server sent a result of another size");
    REMUL_ASSIGN_OR_RETURN(std::byte * host, Request::Destination(output));
    Packing::RowMajor(output.geometry)
        .Unpack(reinterpret_cast<const std::byte*>(data.data()), host);
  }
  return absl::OkStatus();
}

// One request that streams or needs the lease. It deletes its temporary
// tensors when it ends.
class Transfer {
 public:
  Transfer(GrpcConnection& grpc, const v1::Limits& limits, Request& request,
           std::string lease)
      : grpc_(grpc),
        limits_(limits),
        request_(request),
        lease_(std::move(lease)) {}

  ~Transfer() {
    const Deadline deadline = Sooner(kGrace);
    v1::DeleteTensorResponse deleted;
    for (const std::string& handle : temporaries_)
      grpc_.Call(Deletion(handle).delete_tensor(), &deleted, deadline)
          .IgnoreError();
  }

  absl::Status Run(const Streamed& streamed) {
    const v1::ExecuteRequest& execute = request_.message().execute();
    device_ = execute.has_device() ? execute.device() : request_.home_device();
    int64_t out_bytes = 0;
    for (const int index : streamed.outputs) {
      const Output& output = request_.outputs()[index];
      if (output.data != nullptr) out_bytes += output.geometry.bytes();
    }
    holds_back_ = out_bytes <= kMaxHeldBackBytes;
    absl::Status status;
    // A lone copy needs no Execute, nor a second tensor on the device.
    const bool copy = execute.ops_size() == 1 && execute.ops(0).has_copy();
    if (copy && !streamed.inputs.empty() && !request_.outputs()[0].fetch) {
      status = Store();
    } else if (copy && !streamed.outputs.empty() &&
               !request_.outputs()[0].keep &&
               execute.ops(0).copy().source().has_stored() &&
               execute.ops(0).copy().source().layout().strides().empty()) {
      status = Fetch(execute.ops(0).copy().source());
    } else {
      status = Execute(streamed);
    }
    for (const auto& [output, block] : held_back_) {
      if (status.ok())
        Packing::RowMajor(output->geometry).Unpack(block->data(), output->data);
    }
    if (status.ok() || !out_touched_) return status;
    return absl::DataLossError(
        absl::StrCat("out may be partly written: ", status.ToString()));
  }

 private:
  absl::Status Store() {
    const Input& input = request_.inputs()[0];
    const v1::Store& store = request_.outputs()[0].message->store();
    request_.set_outcome(CallOutcome::kUnknown);
    REMUL_ASSIGN_OR_RETURN(
        *Results().add_results()->add_outputs()->mutable_stored(),
        Upload(input, Packing::RowMajor(input.geometry), store));
    return absl::OkStatus();
  }

  absl::Status Fetch(const v1::Tensor& source) {
    std::string handle = source.stored().handle();
    if (handle.empty()) {
      // All the streams must read one generation.
      Exchange hold(request_.deadline());
      v1::StatTensorRequest& stat = *hold.message().mutable_stat_tensor();
      *stat.mutable_tensor() = source.stored();
      stat.set_hold(true);
      stat.set_lease(lease_);
      REMUL_RETURN_IF_ERROR(grpc_.Call(hold));
      const v1::TensorInfo& held = hold.response().stat_tensor().tensor();
      handle = temporaries_.emplace_back(held.handle());
      v1::NameGeneration& used = *Results().mutable_report()->add_generations();
      used.set_name(held.name());
      used.set_generation(held.generation());
    }
    return Download(handle, source.layout().offset(), request_.outputs()[0]);
  }

  absl::Status Execute(const Streamed& streamed) {
    absl::flat_hash_map<int, std::string> uploaded;
    for (const int index : streamed.inputs) {
      const Input& input = request_.inputs()[index];
      std::string& handle = uploaded[input.original];
      if (handle.empty()) {
        REMUL_ASSIGN_OR_RETURN(const v1::TensorInfo tensor,
                               Upload(input, input.packing, {}));
        handle = temporaries_.emplace_back(tensor.handle());
      }
      input.message->mutable_stored()->set_handle(handle);
    }
    // An output is streamed from a tensor, whether or not it is to be kept.
    for (const int index : streamed.outputs)
      request_.outputs()[index].message->mutable_store();
    if (std::string* lease = request_.LeaseField()) *lease = lease_;
    REMUL_RETURN_IF_ERROR(grpc_.Call(request_));

    absl::Status status;
    for (const int index : streamed.outputs) {
      Output& output = request_.outputs()[index];
      if (status.ok()) status = Download(HandleOf(output), 0, output);
    }
    if (status.ok()) status = CollectInline(request_);
    // The request has run, whatever became of its downloads.
    status.ErasePayload(kRetryKey);
    for (const Output& output : request_.outputs()) {
      // After a failure nobody will come for what was kept.
      if (output.message->has_store() && (!output.keep || !status.ok()))
        temporaries_.push_back(HandleOf(output));
    }
    return status;
  }

  absl::StatusOr<v1::TensorInfo> Upload(const Input& input,
                                        const Packing& packing,
                                        const v1::Store& store) {
    v1::BeginUploadRequest begin;
    SetLayout(Geometry(input.geometry.dtype(), packing.shape()), {}, 0,
              *begin.mutable_layout());
    if (device_) begin.set_device(*device_);
    begin.set_lease(lease_);
    v1::BeginUploadResponse begun;
    const Deadline deadline = request_.deadline();
    REMUL_RETURN_IF_ERROR(grpc_.Call(begin, &begun, deadline));
    device_ = begun.device();
    absl::Status status =
        WriteChunks(grpc_, begun.upload(), input.data, packing,
                    limits_.max_message_bytes(), deadline);
    v1::FinishUploadRequest finish;
    finish.set_upload(begun.upload());
    *finish.mutable_store() = store;
    v1::FinishUploadResponse finished;
    if (status.ok()) status = grpc_.Call(finish, &finished, deadline);
    if (status.ok()) return finished.tensor();
    // Failing this, the upload expires.
    v1::AbortUploadRequest abort;
    abort.set_upload(begun.upload());
    v1::AbortUploadResponse aborted;
    grpc_.Call(abort, &aborted, Sooner(kGrace)).IgnoreError();
    return status;
  }

  absl::Status Download(const std::string& handle, int64_t first_element,
                        Output& output) {
    Geometry geometry = output.geometry;
    REMUL_ASSIGN_OR_RETURN(std::byte * host, Request::Destination(output));
    // A broken stream must not spoil an input, or the call could not be redone.
    const auto meets = [extent = Extent(host, geometry)](const Input& input) {
      return extent.Meets({input.data, input.geometry});
    };
    if (output.data != nullptr &&
        (holds_back_ || std::ranges::any_of(request_.inputs(), meets))) {
      REMUL_ASSIGN_OR_RETURN(
          StagingPool::Loan block,
          grpc_.staging()->Take(geometry.bytes(), request_.deadline()));
      host = held_back_.emplace_back(&output, std::move(block)).second->data();
      geometry = Geometry(geometry.dtype(), geometry.shape());
    }
    bool touched = false;
    return ReadChunks(grpc_, handle, first_element * SizeOf(geometry.dtype()),
                      host, Packing::RowMajor(geometry), request_.deadline(),
                      host == output.data ? out_touched_ : touched);
  }

  v1::ExecuteResponse& Results() {
    return *request_.response().mutable_execute();
  }
  const std::string& HandleOf(const Output& output) {
    return request_.ResultOf(output).stored().handle();
  }

  GrpcConnection& grpc_;
  const v1::Limits& limits_;
  Request& request_;
  const std::string lease_;
  std::optional<int> device_;
  std::vector<std::string> temporaries_;
  bool holds_back_ = false;
  std::vector<std::pair<const Output*, StagingPool::Loan>> held_back_;
  bool out_touched_ = false;
};

class GrpcLane final : public Lane {
 public:
  GrpcLane(GrpcConnection& grpc, v1::GetServerInfoResponse server,
           std::string lease)
      : Lane(Transport::kGrpc, std::move(server)),
        grpc_(grpc),
        lease_(std::move(lease)) {}

  bool broken() const override { return broken_; }

  absl::Status Run(Request& request) override { return Checked(Send(request)); }

  bool Start(Request& request) override {
    if (!request.Encode().ok() || request.LeaseField() != nullptr ||
        request.ChangesNames() ||
        !BindInline(request, server().limits().max_message_bytes()).none())
      return false;
    grpc_.Start(request, [this, &request](absl::Status status) {
      request.Finish(status.ok() ? CollectInline(request)
                                 : Checked(std::move(status)));
    });
    return true;
  }

 private:
  absl::StatusOr<std::string> Lease(Deadline deadline) {
    if (!lease_.empty()) return lease_;
    return grpc_.Lease(
        std::chrono::milliseconds(server().limits().lease_grace_ms()),
        deadline);
  }

  absl::Status Send(Request& request) {
    REMUL_RETURN_IF_ERROR(request.Encode());
    // gRPC finds a connection dead only by using it, and cannot then say
    // whether the call arrived. One that cannot be repeated lets another go
    // first.
    if (request.ChangesNames()) {
      REMUL_ASSIGN_OR_RETURN(const auto now,
                             grpc_.Describe(request.deadline()));
      if (now.instance() != server().instance())
        return absl::UnavailableError("the server has restarted");
    }
    const Streamed streamed =
        BindInline(request, server().limits().max_message_bytes());
    if (streamed.none() && request.LeaseField() == nullptr) {
      REMUL_RETURN_IF_ERROR(grpc_.Call(request));
      return CollectInline(request);
    }
    REMUL_ASSIGN_OR_RETURN(const std::string lease, Lease(request.deadline()));
    absl::Status status =
        Transfer(grpc_, server().limits(), request, lease).Run(streamed);
    if (absl::IsNotFound(status) &&
        Lease(request.deadline()).value_or(lease) != lease) {
      // It was refused, or all that it made has gone with the lease.
      request.set_outcome(CallOutcome::kNotStarted);
      return absl::UnavailableError("the client's lease has ended");
    }
    return status;
  }

  absl::Status Checked(absl::Status status) {
    if (absl::IsUnavailable(status)) broken_ = true;
    return status;
  }

  GrpcConnection& grpc_;
  const std::string lease_;
  std::atomic<bool> broken_ = false;
};

}  // namespace

std::shared_ptr<Lane> MakeGrpcLane(GrpcConnection& grpc,
                                   v1::GetServerInfoResponse server,
                                   std::string lease) {
  return std::make_shared<GrpcLane>(grpc, std::move(server), std::move(lease));
}

}  // namespace remul::internal
