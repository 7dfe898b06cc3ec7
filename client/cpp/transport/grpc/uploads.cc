// A large call to a daemon without ExecuteStream.

#include <utility>

#include "client/cpp/transport/grpc/chunks.h"
#include "client/cpp/transport/grpc/transfer.h"
#include "common/retry.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

class Uploads {
 public:
  explicit Uploads(Transfer& transfer)
      : transfer_(transfer), grpc_(transfer.grpc), request_(transfer.request) {}

  absl::Status Run() {
    const v1::ExecuteRequest& execute = request_.message().execute();
    device_ = execute.has_device() ? execute.device() : request_.home_device();
    // A lone copy needs no Execute, nor a second tensor on the device.
    if (execute.ops_size() == 1 && execute.ops(0).has_copy()) {
      const v1::Tensor& source = execute.ops(0).copy().source();
      if (!request_.outputs()[0].fetch) return Store();
      if (!request_.outputs()[0].keep && source.has_stored() &&
          source.layout().strides().empty())
        return Fetch(source);
    }
    return Execute();
  }

 private:
  absl::Status Store() {
    const Request::Input& input = request_.inputs()[0];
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
      stat.set_lease(transfer_.lease);
      REMUL_RETURN_IF_ERROR(grpc_.Call(hold));
      const v1::TensorInfo& held = hold.response().stat_tensor().tensor();
      handle = request_.temporaries().emplace_back(held.handle());
      v1::NameGeneration& used = *Results().mutable_report()->add_generations();
      used.set_name(held.name());
      used.set_generation(held.generation());
    }
    return Download(handle, source.layout().offset(), transfer_.targets[0]);
  }

  absl::Status Execute() {
    absl::flat_hash_map<int, std::string> uploaded;
    for (const Request::Input* input : transfer_.inputs) {
      std::string& handle = uploaded[input->original];
      if (handle.empty()) {
        REMUL_ASSIGN_OR_RETURN(const v1::TensorInfo tensor,
                               Upload(*input, input->packing, {}));
        handle = request_.temporaries().emplace_back(tensor.handle());
      }
      input->message->mutable_stored()->set_handle(handle);
    }
    // An output is streamed from a tensor, whether or not it is to be kept.
    for (const Transfer::Target& target : transfer_.targets)
      target.output->message->mutable_store();
    if (std::string* lease = request_.LeaseField()) *lease = transfer_.lease;
    REMUL_RETURN_IF_ERROR(grpc_.Call(request_));

    absl::Status status;
    for (const Transfer::Target& target : transfer_.targets) {
      if (status.ok()) status = Download(HandleOf(*target.output), 0, target);
    }
    // The request has run, whatever became of its downloads.
    status.ErasePayload(kRetryKey);
    for (const Request::Output& output : request_.outputs()) {
      // After a failure nobody will come for what was kept.
      if (output.message->has_store() && (!output.keep || !status.ok()))
        request_.temporaries().push_back(HandleOf(output));
    }
    return status;
  }

  absl::StatusOr<v1::TensorInfo> Upload(const Request::Input& input,
                                        const Packing& packing,
                                        const v1::Store& store) {
    v1::BeginUploadRequest begin;
    SetLayout(Geometry(input.geometry.dtype(), packing.shape()), {}, 0,
              *begin.mutable_layout());
    if (device_) begin.set_device(*device_);
    begin.set_lease(transfer_.lease);
    v1::BeginUploadResponse begun;
    const Deadline deadline = request_.deadline();
    REMUL_RETURN_IF_ERROR(grpc_.Call(begin, &begun, deadline));
    device_ = begun.device();
    absl::Status status =
        WriteChunks(grpc_, begun.upload(), input.data, packing,
                    transfer_.server.limits().max_message_bytes(), deadline);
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
                        const Transfer::Target& target) {
    return ReadChunks(
        grpc_, handle, first_element * target.packing.element_bytes(),
        target.host, target.packing, request_.deadline(), transfer_.touched);
  }

  v1::ExecuteResponse& Results() {
    return *request_.response().mutable_execute();
  }
  const std::string& HandleOf(const Request::Output& output) {
    return request_.ResultOf(output).stored().handle();
  }

  Transfer& transfer_;
  GrpcConnection& grpc_;
  Request& request_;
  std::optional<int> device_;
};

}  // namespace

absl::Status RunByUploads(Transfer& transfer) {
  return Uploads(transfer).Run();
}

}  // namespace remul::internal
