#include "client/cpp/local_lane.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/staging.h"
#include "common/layout.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

using Input = Request::Input;
using Output = Request::Output;

// Staged arrays start where a device likes them to.
constexpr int64_t kAlignment = 256;
// More copying than this would hold up the other replies.
constexpr int64_t kMaxBriefBytes = 1 << 20;

// Where a request's host arrays go.
struct Placement {
  // In place if `region` is set, else at `offset` in the block if that is not
  // negative. An output that is not fetched has neither.
  struct Place {
    Region* region = nullptr;
    int64_t offset = -1;
  };

  // Returns the offset of `size` more bytes in the block.
  int64_t Stage(int64_t size) {
    // Saturates far above any limit, so that the sum cannot wrap.
    return std::exchange(
        bytes, std::min(bytes + RoundUp(size, kAlignment), int64_t{1} << 61));
  }

  absl::InlinedVector<Place, 3> inputs;
  absl::InlinedVector<Place, 1> outputs;
  int64_t bytes = 0;
  Staging::Block block;
};

// The region in which the server can use an array as it lies, or null.
Region* RegionOf(SharedArrays& arrays, const std::byte* data,
                 const Geometry& geometry) {
  if (data == nullptr || geometry.elements() == 0 ||
      reinterpret_cast<uintptr_t>(data) % SizeOf(geometry.dtype()) != 0)
    return nullptr;
  for (int i = 0; i < geometry.rank(); ++i) {
    if (geometry.strides()[i] < 0 && geometry.shape()[i] > 1) return nullptr;
  }
  return arrays.Find(Extent(data, geometry));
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

// Finds the arrays that can be used in place. An output cannot if it meets
// another such array, other than its own identical C.
void FindInPlace(SharedArrays& arrays, Request& request, Placement& placement) {
  struct Span {
    Extent extent;
    Placement::Place* output;
  };
  absl::InlinedVector<Span, 4> spans;
  for (size_t i = 0; i < request.outputs().size(); ++i) {
    const Output& output = request.outputs()[i];
    Placement::Place& place = placement.outputs[i];
    place.region = RegionOf(arrays, output.data, output.geometry);
    if (place.region) spans.push_back({{output.data, output.geometry}, &place});
  }
  for (size_t i = 0; i < request.inputs().size(); ++i) {
    const Input& input = request.inputs()[i];
    Placement::Place& place = placement.inputs[i];
    place.region = RegionOf(arrays, input.data, input.geometry);
    const int d = input.accumulates_into;
    if (place.region && (d < 0 || !AreIdentical(input, request.outputs()[d])))
      spans.push_back({{input.data, input.geometry}, nullptr});
  }
  std::sort(spans.begin(), spans.end(), [](const Span& a, const Span& b) {
    return a.extent.begin < b.extent.begin;
  });
  uintptr_t reached = 0;
  for (size_t i = 0; i < spans.size(); ++i) {
    const auto& [extent, output] = spans[i];
    if (output && (extent.begin < reached ||
                   (i + 1 < spans.size() && extent.Meets(spans[i + 1].extent))))
      output->region = nullptr;
    reached = std::max(reached, extent.end);
  }
}

Placement Place(SharedArrays& arrays, Request& request) {
  Placement placement;
  placement.inputs.resize(request.inputs().size());
  placement.outputs.resize(request.outputs().size());
  if (!arrays.empty()) FindInPlace(arrays, request, placement);
  for (size_t i = 0; i < request.inputs().size(); ++i) {
    const Input& input = request.inputs()[i];
    if (placement.inputs[i].region != nullptr) continue;
    const int64_t known = placement.inputs[input.original].offset;
    placement.inputs[i].offset =
        known >= 0 ? known : placement.Stage(input.packing.bytes());
  }
  for (size_t i = 0; i < request.outputs().size(); ++i) {
    const Output& output = request.outputs()[i];
    if (output.fetch && output.geometry.elements() > 0 &&
        placement.outputs[i].region == nullptr)
      placement.outputs[i].offset = placement.Stage(output.geometry.bytes());
  }
  return placement;
}

// True if the request and its response each fit a packet. The names and shapes
// in a response come from the request; the rest is bounded here.
bool FitsPacket(Request& request) {
  size_t bytes = request.message().ByteSizeLong() + 256;
  for (const Output& output : request.outputs())
    bytes += output.message->has_store() ? 256 : 16;
  return bytes <= kMaxFrameBytes;
}

// Copies the staged outputs out if `status` is OK, and gives back the block.
absl::Status Collect(Request& request, Placement& placement,
                     absl::Status status) {
  for (size_t i = 0; status.ok() && i < request.outputs().size(); ++i) {
    Output& output = request.outputs()[i];
    if (!output.fetch) continue;
    const absl::StatusOr<std::byte*> data = Request::Destination(output);
    status = data.status();
    const int64_t offset = placement.outputs[i].offset;
    if (status.ok() && offset >= 0) {
      Packing::Natural(output.geometry)
          .Unpack(placement.block.data() + offset, *data);
    }
  }
  placement.block.Return(/*reusable=*/request.fate() != Fate::kUnknown);
  return status;
}

class LocalLane final : public Lane {
 public:
  LocalLane(std::shared_ptr<LocalConnection> connection, int64_t staging_bytes,
            std::shared_ptr<SharedArrays> arrays, GrpcConnection& grpc)
      : connection_(std::move(connection)),
        arrays_(std::move(arrays)),
        grpc_(grpc),
        staging_(connection_, staging_bytes) {}

  Transport transport() const override { return Transport::kLocal; }
  const v1::GetServerInfoResponse& server() const override {
    return connection_->hello().server();
  }
  bool broken() const override { return connection_->broken(); }

  absl::Status RegisterFirstRegion(Deadline deadline) {
    // The size of a typical small call.
    return staging_.Take(16 << 10, deadline).status();
  }

  absl::Status Run(Request& request) override {
    Placement placement = Place(*arrays_, request);
    REMUL_RETURN_IF_ERROR(Bind(request, placement, request.deadline()));
    return Collect(
        request, placement,
        FitsPacket(request) ? connection_->Call(request) : CallByGrpc(request));
  }

  bool Start(Request& request, Done done) override {
    Placement placement = Place(*arrays_, request);
    // A deadline in the past makes Bind fail where it would wait for a region.
    if (placement.bytes > kMaxBriefBytes ||
        !Bind(request, placement, Deadline()).ok() || !FitsPacket(request))
      return false;
    connection_->Start(request,
                       [&request, placement = std::move(placement),
                        done = std::move(done)](absl::Status status) mutable {
                         done(Collect(request, placement, std::move(status)));
                       });
    return true;
  }

  absl::StatusOr<Array> Empty(const Geometry& geometry,
                              Deadline deadline) override {
    REMUL_ASSIGN_OR_RETURN(std::unique_ptr<Region> region,
                           Region::Create(*connection_, geometry.bytes()));
    REMUL_RETURN_IF_ERROR(staging_.Register(*region, deadline).status());
    return arrays_->Adopt(std::move(region), geometry);
  }

  void Close() override {
    connection_->Close();
    staging_.Clear();
  }

 private:
  // Copies the staged inputs in, and writes every place into the message.
  absl::Status Bind(Request& request, Placement& placement, Deadline deadline) {
    if (placement.bytes > 0) {
      REMUL_ASSIGN_OR_RETURN(placement.block,
                             staging_.Take(placement.bytes, deadline));
    }
    const auto describe = [&](const Placement::Place& place,
                              const std::byte* data, const Geometry& geometry,
                              const Packing& packing,
                              v1::Tensor& message) -> absl::Status {
      const int64_t element_bytes = SizeOf(geometry.dtype());
      if (place.region == nullptr) {
        message.set_region(placement.block.region());
        SetLayout(geometry, packing.strides(),
                  (placement.block.offset() + place.offset) / element_bytes,
                  *message.mutable_layout());
        return absl::OkStatus();
      }
      REMUL_ASSIGN_OR_RETURN(*message.mutable_region(),
                             staging_.Register(*place.region, deadline));
      SetLayout(geometry, geometry.strides(),
                (data - place.region->data()) / element_bytes,
                *message.mutable_layout());
      return absl::OkStatus();
    };
    for (int i = 0; i < std::ssize(placement.inputs); ++i) {
      const Input& input = request.inputs()[i];
      const Placement::Place& place = placement.inputs[i];
      REMUL_RETURN_IF_ERROR(describe(place, input.data, input.geometry,
                                     input.packing, *input.message));
      if (place.region == nullptr && input.original == i)
        input.packing.Pack(input.data, placement.block.data() + place.offset);
    }
    for (int i = 0; i < std::ssize(placement.outputs); ++i) {
      const Output& output = request.outputs()[i];
      const Placement::Place& place = placement.outputs[i];
      if (place.region == nullptr && place.offset < 0) continue;
      REMUL_RETURN_IF_ERROR(describe(place, output.data, output.geometry,
                                     Packing::Natural(output.geometry),
                                     *output.message->mutable_region()));
    }
    return absl::OkStatus();
  }

  absl::Status CallByGrpc(Request& request) {
    const absl::StatusOr<v1::GetServerInfoResponse> other =
        grpc_.Describe(request.deadline());
    if (!other.ok() || other->instance() != server().instance()) {
      // The socket may have a dead server behind it, which this call reveals.
      Exchange probe(request.deadline());
      probe.message().mutable_get_server_info();
      REMUL_RETURN_IF_ERROR(connection_->Call(probe));
      return absl::FailedPreconditionError(absl::StrCat(
          "a request over 64 KiB goes by gRPC, but the socket's server does "
          "not answer at ",
          grpc_.address(), "; connect with its address too"));
    }
    if (std::string* lease = request.LeaseField())
      *lease = connection_->hello().lease();
    return grpc_.Call(request);
  }

  const std::shared_ptr<LocalConnection> connection_;
  const std::shared_ptr<SharedArrays> arrays_;
  GrpcConnection& grpc_;
  Staging staging_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Lane>> OpenLocalLane(
    const std::string& socket, const std::string& instance,
    int64_t staging_bytes, std::shared_ptr<SharedArrays> arrays,
    GrpcConnection& grpc, Deadline deadline) {
  REMUL_ASSIGN_OR_RETURN(std::shared_ptr<LocalConnection> connection,
                         LocalConnection::Open(socket, deadline));
  if (!instance.empty() &&
      connection->hello().server().instance() != instance) {
    return absl::UnavailableError(absl::StrCat(
        "the server at ", socket, " is not the one at ", grpc.address()));
  }
  auto lane = std::make_shared<LocalLane>(std::move(connection), staging_bytes,
                                          std::move(arrays), grpc);
  REMUL_RETURN_IF_ERROR(lane->RegisterFirstRegion(deadline));
  return lane;
}

}  // namespace remul::internal
