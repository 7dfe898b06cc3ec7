// One ExecuteStream call: the server asks for pieces of the inputs, and sends
// those of the outputs.

#include <algorithm>
#include <array>
#include <condition_variable>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "client/cpp/base/backoff.h"
#include "client/cpp/transport/grpc/carriers.h"
#include "client/cpp/transport/grpc/channel.h"
#include "client/cpp/transport/grpc/transfer.h"
#include "common/layout.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

constexpr int64_t kLeastCarrierBytes = 2 << 20;
constexpr uint32_t kMostFrameBytes = 1 << 20;

// The arrays of a call, by their indices: first the inputs, then the targets.
struct Arrays {
  std::vector<const Request::Input*> inputs;
  std::span<const Transfer::Target> targets;
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;
};

// One try at the call. A failure of it or of a carrier cancels the others.
class Attempt {
 public:
  Attempt(Transfer& transfer, const Arrays& arrays)
      : transfer_(transfer),
        arrays_(arrays),
        deadline_(transfer.request.deadline()),
        stream_(*transfer.grpc.Channel(), "ExecuteStream", deadline_) {}

  // Sets `outcome` to what is known of the call.
  absl::Status Run(const v1::ExecuteStreamRequest& request,
                   v1::ExecuteResponse& response, CallOutcome& outcome) {
    stream_.WriteOnly(request);
    v1::ExecuteStreamResponse first;
    v1::ExecuteStreamResponse last;
    std::vector<std::jthread> threads;
    if (stream_.Read(first)) {
      const v1::Tickets& tickets = first.tickets();
      for (const auto* list : {&tickets.up(), &tickets.down()}) {
        for (const std::string& ticket : *list) {
          threads.push_back(StartThread(
              [this, &ticket, up = list == &tickets.up(), bulk = tickets.bulk(),
               number = threads.size()] { Carry(ticket, up, bulk, number); }));
        }
      }
      stream_.Read(last);
    }
    absl::Status status = stream_.Finish();
    outcome = OutcomeOf(status);
    status = Conclude(std::move(status), threads.size());
    threads.clear();
    if (status.ok() &&
        (!last.has_execute() || received_ != arrays_.output_bytes))
      status = absl::InternalError("the server sent results of another size");
    if (status.ok()) {
      response.Swap(last.mutable_execute());
    } else if (last.has_execute()) {
      outcome = CallOutcome::kUnknown;
    }
    return status;
  }

 private:
  // Waits for the last bytes, or else stops the carriers.
  absl::Status Conclude(absl::Status status, size_t carriers)
      ABSL_LOCKS_EXCLUDED(mutex_) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    Lock lock(mutex_);
    answered_ = true;
    changed_.notify_all();
    if (status.ok() && !changed_.wait_until(lock, deadline_, [&] {
          return finished_ == carriers || !failure_.ok();
        }))
      status = TimedOut();
    if (!failure_.ok() && (status.ok() || absl::IsCancelled(status)))
      status = failure_;
    stopped_ = true;
    for (Carrier* carrier : open_) carrier->Cancel();
    return status;
  }

  void Carry(const std::string& ticket, bool up, bool bulk, size_t number) {
    GrpcConnection& grpc = transfer_.grpc;
    const int64_t most = transfer_.server.limits().max_message_bytes();
    const auto open = [&](int way) {
      if (way == 0) return MakeBulkCarrier(grpc.bulk(), grpc.bulk().Take());
      if (way == 1) {
        return MakeBulkCarrier(
            grpc.bulk(),
            grpc.bulk().Connect(transfer_.server.instance(), deadline_));
      }
      // The call's own channel is admitted, and surely leads to its daemon.
      return MakeGrpcCarrier(grpc, way == 2 ? number : 0, most, deadline_);
    };
    absl::Status status = Broken();
    bool taken = false;
    for (int way = bulk ? 0 : 2; way < 4 && !taken; ++way) {
      const std::unique_ptr<Carrier> carrier = open(way);
      if (carrier == nullptr) continue;
      if (!Watch(*carrier)) break;
      status = Move(*carrier, ticket, up, taken);
      const Lock lock(mutex_);
      open_.erase(carrier.get());
    }
    End(status);
  }

  // False if the call has been stopped.
  bool Watch(Carrier& carrier) ABSL_LOCKS_EXCLUDED(mutex_) {
    const Lock lock(mutex_);
    return !stopped_ && open_.insert(&carrier).second;
  }

  void End(const absl::Status& status)
      ABSL_LOCKS_EXCLUDED(mutex_) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    Lock lock(mutex_);
    ++finished_;
    failure_.Update(status);
    changed_.notify_all();
    // When a carrier breaks, the call itself is about to say why.
    if (!status.ok() &&
        !changed_.wait_for(lock, kGrace, [this] { return answered_; }))
      stream_.Cancel();
  }

  static absl::Status Broken() {
    return absl::UnavailableError(
        "a connection that carried the call's arrays broke");
  }

  // Serves a carrier to its end. Sets `taken` once its ticket is.
  absl::Status Move(Carrier& carrier, const std::string& ticket, bool up,
                    bool& taken) {
    if (!carrier.Begin(ticket)) return Broken();
    std::vector<std::byte> scratch;
    v1::Frame frame;
    for (uint32_t size = 0;
         carrier.Receive(std::as_writable_bytes(std::span(&size, 1)));) {
      taken = true;
      if (size == 0) {
        carrier.Finish();
        return absl::OkStatus();
      }
      scratch.resize(
          std::max<size_t>(scratch.size(), std::min(size, kMostFrameBytes)));
      if (size > kMostFrameBytes ||
          !carrier.Receive(std::span(scratch).first(size)) ||
          !frame.ParseFromArray(scratch.data(), static_cast<int>(size)))
        break;
      for (const v1::Piece& piece : frame.pieces())
        REMUL_RETURN_IF_ERROR(up ? Send(carrier, piece, scratch)
                                 : Receive(carrier, piece, scratch));
      if (!carrier.Flush()) break;
    }
    return Broken();
  }

  // The box of a piece, and how far it is from the array's first element.
  static absl::StatusOr<std::pair<Packing, int64_t>> Find(
      const v1::Piece& piece, const Packing* array) {
    const auto box =
        array == nullptr
            ? std::nullopt
            : array->Box(Dims(piece.start().begin(), piece.start().end()),
                         Dims(piece.shape().begin(), piece.shape().end()));
    if (box && piece.offset() >= 0 && piece.length() > 0 &&
        piece.length() <= box->first.bytes() - piece.offset() &&
        (piece.offset() | piece.length()) % array->element_bytes() == 0)
      return *box;
    return absl::InternalError(
        "the server named a piece that the call's arrays do not have");
  }

  absl::Status Send(Carrier& carrier, const v1::Piece& piece,
                    std::vector<std::byte>& scratch) const {
    const size_t index = piece.array();
    const auto* input =
        index < arrays_.inputs.size() ? arrays_.inputs[index] : nullptr;
    REMUL_ASSIGN_OR_RETURN(const auto found,
                           Find(piece, input ? &input->packing : nullptr));
    const auto& [box, shift] = found;
    const std::byte* bytes = input->data + shift;
    if (box.contiguous()) {
      bytes += piece.offset();
    } else {
      scratch.resize(std::max<size_t>(scratch.size(), piece.length()));
      box.PackRange(bytes, piece.offset(), piece.offset() + piece.length(),
                    scratch.data());
      bytes = scratch.data();
    }
    return carrier.Send(std::span(bytes, piece.length())) ? absl::OkStatus()
                                                          : Broken();
  }

  absl::Status Receive(Carrier& carrier, const v1::Piece& piece,
                       std::vector<std::byte>& scratch) {
    const size_t index = piece.array() - arrays_.inputs.size();
    const auto* target =
        index < arrays_.targets.size() ? &arrays_.targets[index] : nullptr;
    REMUL_ASSIGN_OR_RETURN(const auto found,
                           Find(piece, target ? &target->packing : nullptr));
    const auto& [box, shift] = found;
    std::byte* const host = target->host + shift;
    transfer_.touched = true;
    if (!box.contiguous())
      scratch.resize(std::max<size_t>(scratch.size(), piece.length()));
    if (!carrier.Receive(
            std::span(box.contiguous() ? host + piece.offset() : scratch.data(),
                      piece.length())))
      return Broken();
    if (!box.contiguous()) {
      box.UnpackRange(scratch.data(), piece.offset(),
                      piece.offset() + piece.length(), host);
    }
    received_ += piece.length();
    return absl::OkStatus();
  }

  Transfer& transfer_;
  const Arrays& arrays_;
  const Deadline deadline_;
  GrpcStream stream_;
  std::atomic<int64_t> received_ = 0;

  Mutex mutex_;
  std::condition_variable changed_;
  absl::flat_hash_set<Carrier*> open_ ABSL_GUARDED_BY(mutex_);
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  // These three are guarded too, and read by the predicates of waits.
  bool answered_ = false;
  size_t finished_ = 0;
  absl::Status failure_;
};

int AddArray(v1::ExecuteStreamRequest& request, DType dtype,
             const Packing& packing) {
  SetLayout(Geometry(dtype, packing.shape()), {}, 0, *request.add_arrays());
  return request.arrays_size() - 1;
}

absl::Status Execute(Transfer& transfer, const Arrays& arrays,
                     v1::ExecuteStreamRequest& request,
                     v1::ExecuteResponse& response) {
  const auto carriers = [&](int64_t bytes) {
    return static_cast<int>(
        std::min<int64_t>(CeilDiv(bytes, kLeastCarrierBytes),
                          transfer.grpc.options().connections));
  };
  request.set_up_carriers(carriers(arrays.input_bytes));
  request.set_down_carriers(carriers(arrays.output_bytes));
  const Deadline deadline = transfer.request.deadline();
  if (HasPassed(deadline)) return TimedOut();
  CallOutcome outcome = CallOutcome::kUnknown;
  absl::Status status =
      CallWithRetries(transfer.grpc.options().retry, deadline, [&] {
        return Attempt(transfer, arrays).Run(request, response, outcome);
      });
  transfer.request.set_outcome(outcome);
  if (absl::IsUnavailable(status)) transfer.grpc.HangUp(1);
  return status;
}

// For a method other than Execute, whose inputs pass through unnamed tensors.
absl::Status CallOnStored(Transfer& transfer) {
  v1::ExecuteStreamRequest request;
  request.mutable_execute()->set_lease(transfer.lease);
  Arrays arrays;
  for (const Request::Input* input : transfer.inputs) {
    v1::Copy& copy = *request.mutable_execute()->add_ops()->mutable_copy();
    copy.mutable_source()->set_array(
        AddArray(request, input->geometry.dtype(), input->packing));
    const std::string handle = transfer.request.NewTemporary();
    copy.mutable_output()->mutable_store()->set_handle(handle);
    input->message->mutable_stored()->set_handle(handle);
    arrays.inputs.push_back(input);
    arrays.input_bytes += input->packing.bytes();
  }
  v1::ExecuteResponse stored;
  const absl::Status status = Execute(transfer, arrays, request, stored);
  transfer.request.set_outcome(CallOutcome::kNotStarted);
  REMUL_RETURN_IF_ERROR(status);
  return transfer.grpc.Call(transfer.request);
}

}  // namespace

absl::Status RunByCarriers(Transfer& transfer) {
  if (!transfer.request.message().has_execute()) return CallOnStored(transfer);
  v1::ExecuteStreamRequest request;
  Arrays arrays{.targets = transfer.targets};
  absl::flat_hash_map<int, int> by_original;
  for (const Request::Input* input : transfer.inputs) {
    const auto [known, added] =
        by_original.try_emplace(input->original, request.arrays_size());
    input->message->set_array(known->second);
    if (!added) continue;
    AddArray(request, input->geometry.dtype(), input->packing);
    arrays.inputs.push_back(input);
    arrays.input_bytes += input->packing.bytes();
  }
  for (const auto& [output, host, packing] : transfer.targets) {
    output->message->set_array(
        AddArray(request, output->geometry.dtype(), packing));
    arrays.output_bytes += packing.bytes();
  }
  *request.mutable_execute() = transfer.request.message().execute();
  return Execute(transfer, arrays, request,
                 *transfer.request.response().mutable_execute());
}

}  // namespace remul::internal
