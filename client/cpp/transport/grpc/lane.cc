#include "client/cpp/transport/grpc/lane.h"

#include <algorithm>
#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cpp/transport/grpc/transfer.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

using Input = Request::Input;
using Output = Request::Output;

// With more in either direction, carriers beat messages, for all their extra
// round trips.
constexpr int64_t kMaxMessageBytes = 2 << 20;
// What the messages of such a call still hold.
constexpr int64_t kMaxSmallBytes = 256 << 10;
// The same as the first for one array that goes by an upload, which takes
// longer to set up.
constexpr int64_t kMaxInlineBytes = 3 << 20;
// Up to this much for `out` arrays is held back until all of it has arrived, so
// that a failure leaves them untouched. Beyond it the memory matters more.
constexpr int64_t kMaxHeldBackBytes = 128 << 20;
// What a tensor adds to a message beside its elements, at most.
constexpr int64_t kTensorOverhead = 256;

// The arrays of a request that travel outside its messages.
struct Streamed {
  std::vector<const Input*> inputs;
  std::vector<Output*> outputs;

  bool none() const { return inputs.empty() && outputs.empty(); }
};

// Puts into the message all that suits it and its response. `carriers` says
// that the server has ExecuteStream.
Streamed BindInline(Request& request, int64_t max_message_bytes,
                    bool carriers) {
  const int64_t free_bytes =
      max_message_bytes -
      static_cast<int64_t>(request.message().ByteSizeLong()) -
      kTensorOverhead *
          (std::ssize(request.inputs()) + std::ssize(request.outputs()) + 1);
  // The server reads a program's integers on the host, so they are never sent
  // apart.
  const auto are_ids = [&](const Input& input) {
    const DType dtype = input.geometry.dtype();
    return request.program() != nullptr &&
           (dtype == DType::kI32 || dtype == DType::kI64);
  };
  int64_t id_bytes = 0;
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;
  for (const Input& input : request.inputs())
    (are_ids(input) ? id_bytes : input_bytes) += input.packing.bytes();
  for (const Output& output : request.outputs())
    output_bytes += output.fetch ? output.geometry.bytes() : 0;
  const int64_t most =
      carriers && std::max(input_bytes, output_bytes) > kMaxMessageBytes
          ? kMaxSmallBytes
          : free_bytes;
  int64_t room = std::min(most, free_bytes - id_bytes);
  // Only Execute can stream its outputs, and only a change reads stored inputs.
  const bool all_inline =
      !request.message().has_execute() && !request.ChangesNames();
  const auto fits = [&room, all_inline](int64_t bytes) {
    if (all_inline) return true;
    if (bytes > 0 && bytes > std::min(room, kMaxInlineBytes)) return false;
    room -= bytes;
    return true;
  };
  Streamed streamed;
  for (const Input& input : request.inputs()) {
    SetLayout(input.geometry, input.packing.strides(), 0,
              *input.message->mutable_layout());
    if (are_ids(input) || fits(input.packing.bytes())) {
      std::string& data = *input.message->mutable_data();
      data.resize(input.packing.bytes());
      input.packing.Pack(input.data, reinterpret_cast<std::byte*>(data.data()));
    } else {
      streamed.inputs.push_back(&input);
    }
  }
  room = std::min(most, free_bytes);
  for (Output& output : request.outputs()) {
    if (!output.fetch) continue;
    if (fits(output.geometry.bytes())) {
      output.message->set_inline_data(true);
    } else {
      streamed.outputs.push_back(&output);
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

// Runs a transfer that has no targets yet, by `run`.
absl::Status RunTransfer(Transfer& transfer, std::span<Output* const> outputs,
                         absl::Status (*run)(Transfer&)) {
  Request& request = transfer.request;
  int64_t out_bytes = 0;
  for (const Output* output : outputs)
    out_bytes += output->data != nullptr ? output->geometry.bytes() : 0;
  std::vector<std::pair<const Output*, StagingPool::Loan>> held_back;
  bool writes_out = false;
  for (Output* output : outputs) {
    Geometry geometry = output->geometry;
    REMUL_ASSIGN_OR_RETURN(std::byte * host, Request::Destination(*output));
    // No input may be spoilt: it may yet be read, or the call be redone.
    const auto meets = [extent = Extent(host, geometry)](const Input& input) {
      return extent.Meets({input.data, input.geometry});
    };
    if (output->data != nullptr &&
        (out_bytes <= kMaxHeldBackBytes ||
         std::ranges::any_of(request.inputs(), meets))) {
      REMUL_ASSIGN_OR_RETURN(
          StagingPool::Loan block,
          transfer.grpc.staging()->Take(geometry.bytes(), request.deadline()));
      host = held_back.emplace_back(output, std::move(block)).second->data();
      geometry = Geometry(geometry.dtype(), geometry.shape());
    }
    writes_out |= host == output->data;
    transfer.targets.push_back({output, host, Packing::RowMajor(geometry)});
  }
  absl::Status status = run(transfer);
  if (status.ok()) status = CollectInline(request);
  if (!status.ok()) {
    if (!writes_out || !transfer.touched) return status;
    return absl::DataLossError(
        absl::StrCat("out may be partly written: ", status.ToString()));
  }
  for (const auto& [output, block] : held_back)
    Packing::RowMajor(output->geometry).Unpack(block->data(), output->data);
  return status;
}

class GrpcLane final : public Lane {
 public:
  GrpcLane(GrpcConnection& grpc, v1::GetServerInfoResponse server,
           std::string lease)
      : Lane(Transport::kGrpc, std::move(server)),
        grpc_(grpc),
        lease_(std::move(lease)),
        carriers_(Offers("execute_stream")) {}

  bool broken() const override { return broken_; }

  absl::Status Run(Request& request) override { return Checked(Send(request)); }

  bool Start(Request& request) override {
    if (!request.Encode().ok() || request.LeaseField() != nullptr ||
        request.ChangesNames() || !Bind(request).none())
      return false;
    grpc_.Start(request, [this, &request](absl::Status status) {
      request.Finish(status.ok() ? CollectInline(request)
                                 : Checked(std::move(status)));
    });
    return true;
  }

 private:
  Streamed Bind(Request& request) const {
    return BindInline(request, server().limits().max_message_bytes(),
                      carriers_);
  }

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
    Streamed streamed = Bind(request);
    std::string* const lease_field = request.LeaseField();
    std::string lease;
    if (lease_field != nullptr ||
        (!streamed.none() && !(carriers_ && request.message().has_execute()))) {
      REMUL_ASSIGN_OR_RETURN(lease, Lease(request.deadline()));
    }
    if (lease_field != nullptr) {
      *lease_field = lease;
      if (Offers("handles")) request.ChooseHandles();
    }
    absl::Status status;
    if (streamed.none()) {
      status = grpc_.Call(request);
      if (status.ok()) status = CollectInline(request);
    } else {
      Transfer transfer{grpc_, server(), request, lease,
                        std::move(streamed.inputs)};
      status = RunTransfer(transfer, streamed.outputs,
                           carriers_ ? RunByCarriers : RunByUploads);
    }
    if (absl::IsNotFound(status) && !lease.empty() &&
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
  const bool carriers_;
  std::atomic<bool> broken_ = false;
};

}  // namespace

std::shared_ptr<Lane> MakeGrpcLane(GrpcConnection& grpc,
                                   v1::GetServerInfoResponse server,
                                   std::string lease) {
  return std::make_shared<GrpcLane>(grpc, std::move(server), std::move(lease));
}

}  // namespace remul::internal
