#include "client/cpp/transport/local/lane.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "client/cpp/transport/grpc/lane.h"
#include "client/cpp/transport/local/parts.h"
#include "client/cpp/transport/local/prepared_calls.h"
#include "client/cpp/transport/staging_pool.h"
#include "common/layout.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

using Input = Request::Input;
using Output = Request::Output;
using Loan = StagingPool::Loan;

// Staged arrays start where a device likes them to.
constexpr int64_t kAlignment = 256;
// More copying than this would hold up the other replies.
constexpr int64_t kMaxBriefBytes = 1 << 20;

// The region in which the server can use an array as it lies, or null.
Region* RegionOf(SharedArrays& arrays, const std::byte* data,
                 const Geometry& geometry) {
  if (data == nullptr || geometry.elements() == 0 ||
      reinterpret_cast<uintptr_t>(data) % SizeOf(geometry.dtype()) != 0 ||
      BackwardAxis(geometry) >= 0)
    return nullptr;
  const Extent extent(data, geometry);
  return arrays.Find(data, static_cast<int64_t>(extent.end - extent.begin));
}

bool AreIdentical(const Input& c, const Output& d) {
  if (c.data != d.data || c.geometry.shape() != d.geometry.shape())
    return false;
  for (int i = 0; i < c.geometry.rank(); ++i) {
    if (c.geometry.shape()[i] > 1 &&
        c.geometry.strides()[i] != d.geometry.strides()[i])
      return false;
  }
  return true;
}

// Where a request's host arrays go, by their index.
struct Places {
  // The region of each that is used in place, else null.
  absl::InlinedVector<Region*, 4> inputs;
  absl::InlinedVector<Region*, 4> outputs;
  // The offset of each input in the staging block, or -1.
  Dims staged_at;
  int64_t staged_bytes = 0;
};

// Finds the arrays that can be used in place. An output cannot if it meets
// another such array, other than its own identical C.
void FindInPlace(SharedArrays& arrays, Request& request, Places& places) {
  struct Span {
    Extent extent;
    Region** output;
  };
  absl::InlinedVector<Span, 4> spans;
  for (size_t i = 0; i < places.outputs.size(); ++i) {
    const Output& output = request.outputs()[i];
    places.outputs[i] = RegionOf(arrays, output.data, output.geometry);
    if (places.outputs[i] != nullptr)
      spans.push_back({{output.data, output.geometry}, &places.outputs[i]});
  }
  for (size_t i = 0; i < places.inputs.size(); ++i) {
    const Input& input = request.inputs()[i];
    places.inputs[i] = RegionOf(arrays, input.data, input.geometry);
    const int d = input.accumulates_into;
    if (places.inputs[i] != nullptr &&
        (d < 0 || !AreIdentical(input, request.outputs()[d])))
      spans.push_back({{input.data, input.geometry}, nullptr});
  }
  std::ranges::sort(spans, {},
                    [](const Span& span) { return span.extent.begin; });
  uintptr_t reached = 0;
  for (size_t i = 0; i < spans.size(); ++i) {
    const auto& [extent, output] = spans[i];
    if (output && (extent.begin < reached ||
                   (i + 1 < spans.size() && extent.Meets(spans[i + 1].extent))))
      *output = nullptr;
    reached = std::max(reached, extent.end);
  }
}

// Gives each host array its place.
Places Place(SharedArrays& arrays, Request& request) {
  Places places;
  places.inputs.resize(request.inputs().size());
  places.outputs.resize(request.outputs().size());
  places.staged_at.resize(places.inputs.size(), -1);
  if (!arrays.empty()) FindInPlace(arrays, request, places);
  const auto stage = [&bytes = places.staged_bytes](int64_t size) {
    // Saturates far above any limit, so that the sum cannot wrap.
    return std::exchange(
        bytes, std::min(bytes + RoundUp(size, kAlignment), int64_t{1} << 61));
  };
  for (size_t i = 0; i < places.inputs.size(); ++i) {
    const Input& input = request.inputs()[i];
    const int64_t known = places.staged_at[input.original];
    if (places.inputs[i] == nullptr)
      places.staged_at[i] = known >= 0 ? known : stage(input.packing.bytes());
  }
  for (size_t i = 0; i < places.outputs.size(); ++i) {
    Output& output = request.outputs()[i];
    if (output.fetch && output.geometry.elements() > 0 &&
        places.outputs[i] == nullptr)
      output.staged_at = stage(output.geometry.bytes());
  }
  return places;
}

// Copies a fetched output out of `block`, if it is there.
absl::Status Unstage(Output& output, const Loan& block) {
  REMUL_ASSIGN_OR_RETURN(std::byte * host, Request::Destination(output));
  if (output.staged_at < 0) return absl::OkStatus();
  const Geometry& geometry = output.geometry;
  const std::byte* const staged = block->data() + output.staged_at;
  // Making a Packing takes longer than copying a small result does.
  if (const int64_t bytes = geometry.bytes();
      bytes <= kMaxBriefBytes &&
      IsPacked(geometry.shape(), geometry.strides())) {
    std::memcpy(host, staged, bytes);
  } else {
    Packing::Natural(geometry).Unpack(staged, host);
  }
  return absl::OkStatus();
}

// Ends a request whose call gave `status`, and gives `block` back.
absl::Status Collect(Request& request, Loan& block, absl::Status status) {
  for (Output& output : request.outputs()) {
    if (status.ok() && output.fetch) status = Unstage(output, block);
  }
  if (block) block->unsafe = request.outcome() == CallOutcome::kUnknown;
  block = nullptr;
  return status;
}

class LocalLane final : public Lane {
 public:
  LocalLane(std::shared_ptr<LocalConnection> connection,
            std::shared_ptr<SharedArrays> arrays, GrpcConnection& grpc)
      : Lane(Transport::kLocal, connection->hello().server()),
        connection_(std::move(connection)),
        arrays_(std::move(arrays)),
        grpc_(grpc),
        staging_(std::bind_front(&LocalLane::Allocate, this),
                 grpc.options().staging_bytes) {}

  bool broken() const override { return connection_->broken(); }

  absl::Status RegisterFirstRegion(Deadline deadline) {
    // The size of a typical small call.
    return staging_.Take(16 << 10, deadline).status();
  }

  absl::Status Run(Request& request) override {
    Loan block;
    if (UsePrepared(request, block))
      return Collect(request, block, connection_->Call(request));
    REMUL_RETURN_IF_ERROR(request.Encode());
    const absl::StatusOr<bool> fits = Bind(request, block, /*brief=*/false);
    if (fits.value_or(false))
      return Collect(request, block, connection_->Call(request));
    if (!fits.ok() && !absl::IsResourceExhausted(fits.status()))
      return fits.status();

    REMUL_ASSIGN_OR_RETURN(const bool by_grpc, HasAddress(request.deadline()));
    const std::string& lease = connection_->hello().lease();
    if (!fits.ok())
      return by_grpc ? MakeGrpcLane(grpc_, server(), lease)->Run(request)
                     : fits.status();
    if (std::string* field = request.LeaseField()) *field = lease;
    return Collect(
        request, block,
        by_grpc ? grpc_.Call(request)
                : CallInParts(*connection_, request, grpc_.options().retry));
  }

  bool Start(Request& request) override {
    Loan block;
    if (!UsePrepared(request, block) &&
        !(request.Encode().ok() &&
          Bind(request, block, /*brief=*/true).value_or(false)))
      return false;
    connection_->Start(request, [&request, block = std::move(block)](
                                    absl::Status status) mutable {
      request.Finish(Collect(request, block, std::move(status)));
    });
    return true;
  }

  absl::StatusOr<Array> Empty(const Geometry& geometry,
                              Deadline deadline) override {
    REMUL_ASSIGN_OR_RETURN(std::unique_ptr<Region> region,
                           Region::Create(*connection_, geometry.bytes()));
    REMUL_RETURN_IF_ERROR(Register(*region, deadline).status());
    return arrays_->Adopt(std::move(region), geometry);
  }

  void SetFrozen(bool frozen) override { connection_->SetFrozen(frozen); }
  void Age() override { staging_.Age(); }

  void Close() override {
    connection_->Close();
    staging_.Clear();
  }

 private:
  // The handle of `region`. Idle staging memory gives way to it.
  absl::StatusOr<std::string> Register(Region& region, Deadline deadline) {
    absl::StatusOr<std::string> handle = region.Handle(connection_, deadline);
    if (!absl::IsResourceExhausted(handle.status())) return handle;
    staging_.Clear();
    return region.Handle(connection_, deadline);
  }

  absl::StatusOr<StagingPool::Memory> Allocate(int64_t bytes,
                                               Deadline deadline) {
    REMUL_ASSIGN_OR_RETURN(const std::shared_ptr<Region> region,
                           Region::Create(*connection_, bytes));
    REMUL_ASSIGN_OR_RETURN(std::string handle, Register(*region, deadline));
    region->CloseFile();

    return StagingPool::Memory{{region, region->data()}, std::move(handle)};
  }

  bool UsePrepared(Request& request, Loan& block) {
    Signature& signature = request.Sign();
    // Only the address of a shared array shows in a request.
    for (const std::byte* data : signature.arrays()) {
      const Region* region =
          arrays_->empty() ? nullptr : arrays_->Find(data, 1);
      signature.AddNumber(region != nullptr ? region->serial() : 0);
      if (region != nullptr) signature.AddNumber(data - region->data());
    }
    if (prepared_.Use(request, staging_, block)) return true;
    block = nullptr;
    return false;
  }

  // Places the host arrays of an encoded request, copies its inputs to a
  // `block`, and tells whether it fits a packet. If memory is lacking, the
  // message is left as it was. One that is to be `brief` may neither wait nor
  // copy much.
  absl::StatusOr<bool> Bind(Request& request, Loan& block, bool brief) {
    const Places places = Place(*arrays_, request);
    if (brief && places.staged_bytes > kMaxBriefBytes) return false;
    const Deadline deadline = brief ? Deadline() : request.deadline();
    for (const auto* regions : {&places.inputs, &places.outputs}) {
      for (Region* region : *regions) {
        if (region != nullptr)
          REMUL_RETURN_IF_ERROR(Register(*region, deadline).status());
      }
    }
    if (places.staged_bytes > 0) {
      REMUL_ASSIGN_OR_RETURN(block,
                             staging_.Take(places.staged_bytes, deadline));
    }
    const auto describe = [&](const auto& array, Region* region,
                              int64_t staged_at, const Packing& packing,
                              v1::Tensor& message) {
      const Geometry& geometry = array.geometry;
      const bool staged = region == nullptr;
      message.set_region(
          staged ? block->region()
                 : region->Handle(connection_, deadline).value_or(""));
      SetLayout(
          geometry, staged ? packing.strides() : geometry.strides(),
          (staged ? block->offset + staged_at : array.data - region->data()) /
              packing.element_bytes(),
          *message.mutable_layout());
    };
    for (int i = 0; i < std::ssize(places.inputs); ++i) {
      const Input& input = request.inputs()[i];
      const int64_t at = places.staged_at[i];
      describe(input, places.inputs[i], at, input.packing, *input.message);
      if (at >= 0 && input.original == i)
        input.packing.Pack(input.data, block->data() + at);
    }
    for (size_t i = 0; i < places.outputs.size(); ++i) {
      Output& output = request.outputs()[i];
      output.in_place = places.outputs[i] != nullptr;
      if (!output.in_place && output.staged_at < 0) continue;
      describe(output, places.outputs[i], output.staged_at,
               Packing::Natural(output.geometry),
               *output.message->mutable_region());
    }
    if (!FitsPacket(request)) return false;
    // Start takes any prepared call for a brief one.
    if (places.staged_bytes <= kMaxBriefBytes)
      prepared_.Add(request, block.get(), places.staged_bytes,
                    places.staged_at);
    return true;
  }

  // True if this lane's server also answers at the client's address.
  absl::StatusOr<bool> HasAddress(Deadline deadline) {
    const auto other =
        grpc_.Describe(std::min(deadline, After(grpc_.options().timeout)));
    if (other.ok() && other->instance() == server().instance()) return true;
    // The socket may have a dead server behind it, which this call reveals.
    Exchange probe(deadline);
    probe.message().mutable_get_server_info();
    REMUL_RETURN_IF_ERROR(connection_->Call(probe));
    return false;
  }

  const std::shared_ptr<LocalConnection> connection_;
  const std::shared_ptr<SharedArrays> arrays_;
  GrpcConnection& grpc_;
  StagingPool staging_;
  PreparedCalls prepared_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Lane>> OpenLocalLane(
    const std::string& socket, const std::string& instance,
    const std::string& token, std::shared_ptr<SharedArrays> arrays,
    GrpcConnection& grpc, Deadline deadline) {
  REMUL_ASSIGN_OR_RETURN(
      std::shared_ptr<LocalConnection> connection,
      LocalConnection::Open(socket, instance, token, deadline));
  auto lane = std::make_shared<LocalLane>(std::move(connection),
                                          std::move(arrays), grpc);
  REMUL_RETURN_IF_ERROR(lane->RegisterFirstRegion(deadline));
  return lane;
}

}  // namespace remul::internal
