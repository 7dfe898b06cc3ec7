#include "client/cpp/grpc_lane.h"

#include <algorithm>
#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/retry.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

using Input = Request::Input;
using Output = Request::Output;

// Above this, several connections make up for a stream's extra round trips.
constexpr int64_t kMaxInlineBytes = 3 << 20;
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
  Transfer(GrpcConnection& grpc, Request& request, std::string lease)
      : grpc_(grpc), request_(request), lease_(std::move(lease)) {}

  ~Transfer() {
    const Deadline deadline = SteadyClock::now() + kGrace;
    for (const std::string& handle : temporaries_) {
      Exchange drop(deadline);
      drop.message().mutable_delete_tensor()->mutable_tensor()->set_handle(
          handle);
      grpc_.Call(drop).IgnoreError();
    }
  }

  absl::Status Run(const Streamed& streamed) {
    const v1::ExecuteRequest& execute = request_.message().execute();
    device_ = execute.has_device() ? execute.device() : request_.home_device();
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
    if (status.ok() || !out_touched_) return status;
    return absl::DataLossError(
        absl::StrCat("out is partly written: ", status.ToString()));
  }

 private:
  absl::Status Store() {
    const Input& input = request_.inputs()[0];
    const v1::Store& store = request_.outputs()[0].message->store();
    request_.set_fate(Fate::kUnknown);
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
    // The outputs that are stored only to be streamed.
    std::vector<const Output*> borrowed;
    for (const int index : streamed.outputs) {
      const Output& output = request_.outputs()[index];
      if (!output.message->has_store()) borrowed.push_back(&output);
      output.message->mutable_store();
    }
    if (std::string* lease = request_.LeaseField()) *lease = lease_;
    REMUL_RETURN_IF_ERROR(grpc_.Call(request_));
    for (const Output* output : borrowed) {
      output->message->clear_store();
      temporaries_.push_back(HandleOf(*output));
    }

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
      if (!status.ok() && output.message->has_store())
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
    absl::StatusOr<v1::TensorInfo> tensor =
        grpc_.Upload(begin, store, input.data, packing, request_.deadline());
    if (tensor.ok() && !tensor->devices().empty()) device_ = tensor->devices(0);
    return tensor;
  }

  absl::Status Download(const std::string& handle, int64_t first_element,
                        Output& output) {
    const Geometry& geometry = output.geometry;
    const Packing packing = Packing::RowMajor(geometry);
    const int64_t offset = first_element * packing.element_bytes();
    REMUL_ASSIGN_OR_RETURN(std::byte * host, Request::Destination(output));
    const Extent extent(host, geometry);
    const auto inputs = request_.inputs();
    bool touched = false;
    if (std::none_of(inputs.begin(), inputs.end(), [&](const Input& input) {
          return extent.Meets({input.data, input.geometry});
        })) {
      return grpc_.Download(handle, offset, host, packing, request_.deadline(),
                            output.data != nullptr ? out_touched_ : touched);
    }
    // A broken stream must not spoil an input, or the call could not be redone.
    REMUL_ASSIGN_OR_RETURN(Array whole,
                           Array::Create(geometry.dtype(), geometry.shape()));
    REMUL_RETURN_IF_ERROR(
        grpc_.Download(handle, offset, whole.data(),
                       Packing::RowMajor(whole.view().geometry()),
                       request_.deadline(), touched));
    packing.Unpack(whole.data(), host);
    out_touched_ = true;
    return absl::OkStatus();
  }

  v1::ExecuteResponse& Results() {
    return *request_.response().mutable_execute();
  }
  const std::string& HandleOf(const Output& output) {
    return request_.ResultOf(output).stored().handle();
  }

  GrpcConnection& grpc_;
  Request& request_;
  const std::string lease_;
  std::optional<int> device_;
  std::vector<std::string> temporaries_;
  bool out_touched_ = false;
};

class GrpcLane final : public Lane {
 public:
  GrpcLane(GrpcConnection& grpc, v1::GetServerInfoResponse server)
      : grpc_(grpc), server_(std::move(server)) {}

  Transport transport() const override { return Transport::kGrpc; }
  const v1::GetServerInfoResponse& server() const override { return server_; }
  bool broken() const override { return broken_; }

  absl::Status Run(Request& request) override { return Checked(Send(request)); }

  bool Start(Request& request, Done done) override {
    if (request.LeaseField() != nullptr || request.ChangesNames() ||
        !BindInline(request, server_.limits().max_message_bytes()).none())
      return false;
    grpc_.Start(request, std::move(done));
    return true;
  }

  absl::Status Collect(Request& request, absl::Status status) override {
    return status.ok() ? CollectInline(request) : Checked(std::move(status));
  }

  absl::StatusOr<Array> Empty(const Geometry& geometry,
                              Deadline /*deadline*/) override {
    return Array::Create(geometry.dtype(), geometry.shape());
  }

  void Close() override {}

 private:
  absl::Status Send(Request& request) {
    // gRPC finds a connection dead only by using it, and cannot then say
    // whether the call arrived. One that cannot be repeated lets another go
    // first.
    if (request.ChangesNames()) {
      REMUL_ASSIGN_OR_RETURN(const auto now,
                             grpc_.Describe(request.deadline()));
      if (now.instance() != server_.instance())
        return absl::UnavailableError("the server has restarted");
    }
    const Streamed streamed =
        BindInline(request, server_.limits().max_message_bytes());
    if (streamed.none() && request.LeaseField() == nullptr) {
      REMUL_RETURN_IF_ERROR(grpc_.Call(request));
      return CollectInline(request);
    }
    REMUL_ASSIGN_OR_RETURN(const std::string lease,
                           grpc_.Lease(request.deadline()));
    absl::Status status = Transfer(grpc_, request, lease).Run(streamed);
    if (absl::IsNotFound(status) &&
        grpc_.Lease(request.deadline()).value_or(lease) != lease) {
      // It was refused, or all that it made has gone with the lease.
      request.set_fate(Fate::kNotStarted);
      return absl::UnavailableError("the client's lease has ended");
    }
    return status;
  }

  absl::Status Checked(absl::Status status) {
    if (absl::IsUnavailable(status)) broken_ = true;
    return status;
  }

  GrpcConnection& grpc_;
  const v1::GetServerInfoResponse server_;
  std::atomic<bool> broken_ = false;
};

}  // namespace

std::shared_ptr<Lane> MakeGrpcLane(GrpcConnection& grpc,
                                   v1::GetServerInfoResponse server) {
  return std::make_shared<GrpcLane>(grpc, std::move(server));
}

}  // namespace remul::internal
