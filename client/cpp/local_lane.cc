#include "client/cpp/local_lane.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/repeats.h"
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

// The region in which the server can use an array as it lies, or null.
Region* RegionOf(SharedArrays& arrays, const std::byte* data,
                 const Geometry& geometry) {
  if (data == nullptr || geometry.elements() == 0 ||
      reinterpret_cast<uintptr_t>(data) % SizeOf(geometry.dtype()) != 0)
    return nullptr;
  for (int i = 0; i < geometry.rank(); ++i) {
    if (geometry.strides()[i] < 0 && geometry.shape()[i] > 1) return nullptr;
  }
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

// Finds the arrays that can be used in place. An output cannot if it meets
// another such array, other than its own identical C.
void FindInPlace(SharedArrays& arrays, Request& request) {
  struct Span {
    Extent extent;
    Request::Place* output;
  };
  absl::InlinedVector<Span, 4> spans;
  for (Output& output : request.outputs()) {
    output.place.region = RegionOf(arrays, output.data, output.geometry);
    if (output.place.region)
      spans.push_back({{output.data, output.geometry}, &output.place});
  }
  for (Input& input : request.inputs()) {
    input.place.region = RegionOf(arrays, input.data, input.geometry);
    const int d = input.accumulates_into;
    if (input.place.region &&
        (d < 0 || !AreIdentical(input, request.outputs()[d])))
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

// Gives each host array its place, and returns the bytes that the block needs.
int64_t Place(SharedArrays& arrays, Request& request) {
  if (!arrays.empty()) FindInPlace(arrays, request);
  int64_t bytes = 0;
  const auto stage = [&bytes](int64_t size) {
    // Saturates far above any limit, so that the sum cannot wrap.
    return std::exchange(
        bytes, std::min(bytes + RoundUp(size, kAlignment), int64_t{1} << 61));
  };
  for (Input& input : request.inputs()) {
    if (input.place.region != nullptr) continue;
    const int64_t known = request.inputs()[input.original].place.offset;
    input.place.offset = known >= 0 ? known : stage(input.packing.bytes());
  }
  for (Output& output : request.outputs()) {
    if (output.fetch && output.geometry.elements() > 0 &&
        output.place.region == nullptr)
      output.place.offset = stage(output.geometry.bytes());
  }
  return bytes;
}

// True if the request and its response each fit a packet. The names in a
// response come from the request; the rest is bounded here. An output that is
// stored, or is empty and so comes inline, has its shape there.
bool FitsPacket(Request& request) {
  size_t bytes = request.message().ByteSizeLong() + 256;
  for (const Output& output : request.outputs())
    bytes += output.keep || output.geometry.elements() == 0 ? 256 : 32;
  return bytes <= kMaxFrameBytes;
}

// Copies a fetched output out of the block, if it is there.
absl::Status Unstage(Output& output, const Staging::Block& block) {
  REMUL_ASSIGN_OR_RETURN(std::byte * host, Request::Destination(output));
  if (output.place.offset < 0) return absl::OkStatus();
  const Geometry& geometry = output.geometry;
  const std::byte* const staged = block.data() + output.place.offset;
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

class LocalLane final : public Lane {
 public:
  LocalLane(std::shared_ptr<LocalConnection> connection, int64_t staging_bytes,
            std::shared_ptr<SharedArrays> arrays, GrpcConnection& grpc)
      : connection_(std::move(connection)),
        arrays_(std::move(arrays)),
        grpc_(grpc),
        staging_(connection_, staging_bytes),
        repeats_(*arrays_, staging_) {}

  Transport transport() const override { return Transport::kLocal; }
  const v1::GetServerInfoResponse& server() const override {
    return connection_->hello().server();
  }
  bool broken() const override { return connection_->broken(); }
  Repeats* repeats() override { return &repeats_; }

  absl::Status RegisterFirstRegion(Deadline deadline) {
    // The size of a typical small call.
    return staging_.Take(16 << 10, deadline).status();
  }

  absl::Status Run(Request& request) override {
    if (!request.is_serialized()) {
      const int64_t bytes = Place(*arrays_, request);
      REMUL_RETURN_IF_ERROR(Bind(request, bytes, request.deadline()));
      if (!FitsPacket(request)) return Collect(request, CallByGrpc(request));
      // Start takes any request that was recalled for a brief one.
      if (bytes <= kMaxBriefBytes) repeats_.Remember(request, bytes);
    }
    return Collect(request, connection_->Call(request));
  }

  bool Start(Request& request, Done done) override {
    if (!request.is_serialized()) {
      const int64_t bytes = Place(*arrays_, request);
      // A deadline in the past makes Bind fail where it would wait for a
      // region.
      if (bytes > kMaxBriefBytes || !Bind(request, bytes, Deadline()).ok() ||
          !FitsPacket(request))
        return false;
      repeats_.Remember(request, bytes);
    }
    connection_->Start(request, std::move(done));
    return true;
  }

  absl::Status Collect(Request& request, absl::Status status) override {
    for (Output& output : request.outputs()) {
      if (status.ok() && output.fetch)
        status = Unstage(output, request.block());
    }
    request.block().Return(/*reusable=*/request.fate() != Fate::kUnknown);
    return status;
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
  absl::Status Bind(Request& request, int64_t bytes, Deadline deadline) {
    Staging::Block& block = request.block();
    if (bytes > 0) {
      REMUL_ASSIGN_OR_RETURN(block, staging_.Take(bytes, deadline));
    }
    const auto describe = [&](const Request::Place& place,
                              const std::byte* data, const Geometry& geometry,
                              const Packing& packing,
                              v1::Tensor& message) -> absl::Status {
      const int64_t element_bytes = SizeOf(geometry.dtype());
      if (place.region == nullptr) {
        message.set_region(block.region());
        SetLayout(geometry, packing.strides(),
                  (block.offset() + place.offset) / element_bytes,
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
    for (int i = 0; i < std::ssize(request.inputs()); ++i) {
      const Input& input = request.inputs()[i];
      const Request::Place& place = input.place;
      REMUL_RETURN_IF_ERROR(describe(place, input.data, input.geometry,
                                     input.packing, *input.message));
      if (place.region == nullptr && input.original == i)
        input.packing.Pack(input.data, block.data() + place.offset);
    }
    for (const Output& output : request.outputs()) {
      const Request::Place& place = output.place;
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
  Repeats repeats_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Lane>> OpenLocalLane(
    const std::string& socket, const std::string& instance,
    const Settings& settings, std::shared_ptr<SharedArrays> arrays,
    GrpcConnection& grpc, Deadline deadline) {
  REMUL_ASSIGN_OR_RETURN(
      std::shared_ptr<LocalConnection> connection,
      LocalConnection::Open(socket, instance, settings.token, deadline));
  auto lane = std::make_shared<LocalLane>(std::move(connection),
                                          settings.options.staging_bytes,
                                          std::move(arrays), grpc);
  REMUL_RETURN_IF_ERROR(lane->RegisterFirstRegion(deadline));
  return lane;
}

}  // namespace remul::internal
