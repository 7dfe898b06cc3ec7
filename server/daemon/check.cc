#include "server/daemon/check.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/cgroup.h"
#include "common/cores.h"
#include "common/mapping.h"
#include "common/status_macros.h"
#include "server/daemon/exit.h"
#include "server/daemon/known_product.h"

namespace remul::server {
namespace {

constexpr char kStuck[] =
    "a device is stuck; look for Xid errors in the kernel's log, and reset it";

// A first launch may have to be compiled.
Time DeadlineOf(const ServerOptions& options) {
  return Clock::now() + 6 * options.stall;
}

std::string SizeText(int64_t bytes) {
  return absl::StrCat(bytes / kMiB, " MiB");
}

absl::Status DescribeHost(Store& store, std::ostream& out) {
  const DeviceTraits& traits = store.heaps[0]->device().traits();
  const int64_t limit = ReadCgroupLimits().memory_bytes;
  out << "remuld " REMUL_VERSION "\n"
      << "cores: " << UsableCores() << ", so its threads "
      << (MaySpin(traits) ? "poll" : "sleep") << " between calls\n"
      << "memory: " << SizeText(HostMemoryBytes());
  if (limit < HostMemoryBytes())
    out << ", of which the cgroup allows " << SizeText(limit);
  out << "\n--pinned-memory: "
      << SizeText(store.budget.Limit(store.pinned, Tenant::kDefault))
      << "\n--queue-memory: " << SizeText(store.limits.queued_bytes) << "\n";
  if (traits.is_host) return absl::OkStatus();
  REMUL_ASSIGN_OR_RETURN(CudaModule * cuda, CudaModule::Load());
  out << "driver: " << cuda->DescribeDriver() << "\n";
  return absl::OkStatus();
}

// The best of a few copies, in bytes a second.
absl::StatusOr<double> TimeCopy(Device& device, Stream stream,
                                const PitchedCopy& copy, Time deadline) {
  double best = 0;
  for (int round = 0; round < 5; ++round) {
    const Time start = Clock::now();
    REMUL_RETURN_IF_ERROR(device.Transfer(stream, copy));
    REMUL_ASSIGN_OR_RETURN(const Mark mark, device.Record(stream));
    for (Mark reached = 0; reached < mark;) {
      if (Clock::now() > deadline) ExitAtOnce(kStuck);
      REMUL_ASSIGN_OR_RETURN(reached, device.Reached(stream));
    }
    best = std::max(
        best, static_cast<double>(copy.width) / Seconds(Clock::now() - start));
  }
  return best;
}

// Sends bytes to a GPU and back, and tells how fast they went.
absl::StatusOr<std::string> CheckLink(Device& device, Store& store,
                                      Time deadline) {
  // The larger part of it lies within one pinned piece.
  constexpr int64_t kStagedBytes = 32 * kMiB;
  REMUL_ASSIGN_OR_RETURN(const auto staged, store.staging.Take(kStagedBytes));
  std::byte* host = staged.get();
  int64_t bytes = std::min(kStagedBytes, device.traits().BytesToPieceEnd(host));
  if (bytes < kStagedBytes / 2) {
    host += bytes;
    bytes = std::min(kStagedBytes - bytes, device.traits().pin_piece_bytes);
  }
  REMUL_ASSIGN_OR_RETURN(const DeviceResource memory, device.Allocate(bytes));
  std::vector<std::byte> sent(bytes);
  for (int64_t i = 0; i < bytes; ++i) sent[i] = static_cast<std::byte>(i % 251);
  std::memcpy(host, sent.data(), bytes);
  REMUL_ASSIGN_OR_RETURN(
      const double up,
      TimeCopy(device, Stream::kUpload, {host, memory.get(), bytes, 1, 0, 0},
               deadline));
  std::memset(host, 0, bytes);
  REMUL_ASSIGN_OR_RETURN(
      const double down,
      TimeCopy(device, Stream::kDownload, {memory.get(), host, bytes, 1, 0, 0},
               deadline));
  if (std::memcmp(host, sent.data(), bytes) != 0) {
    return absl::DataLossError(
        "bytes that were copied to it came back changed; do not serve from it");
  }
  return absl::StrFormat("%.1f GB/s to it, %.1f GB/s back", up / 1e9,
                         down / 1e9);
}

absl::Status Multiply(const KnownProduct& product, int device, Service& service,
                      Time deadline) {
  v1::ExecuteRequest request;
  request.set_device(device);
  *request.add_ops()->mutable_gemm() = product.gemm();
  const CallContext context{.max_response_bytes = kMiB};
  v1::ExecuteResponse response;
  std::promise<absl::Status> promise;
  std::future<absl::Status> answer = promise.get_future();
  service.Execute(context, request, response,
                  [promise = std::move(promise)](absl::Status status) mutable {
                    promise.set_value(std::move(status));
                  });
  if (answer.wait_until(deadline) == std::future_status::timeout)
    ExitAtOnce(kStuck);
  REMUL_RETURN_IF_ERROR(answer.get());
  return product.Check(response.results(0).outputs(0).data());
}

// Whether all were right.
bool CheckProducts(int device, Service& service, const ServerOptions& options,
                   std::ostream& out) {
  const std::vector<KnownProduct> products = KnownProduct::OfEveryType();
  size_t right = 0;
  for (const KnownProduct& product : products) {
    const absl::Status status =
        Multiply(product, device, service, DeadlineOf(options));
    if (status.ok()) {
      ++right;
    } else {
      out << "  " << product.name() << ": " << status.message() << "\n";
    }
  }
  out << "  products: " << right << " of " << products.size() << " are right\n";
  return right == products.size();
}

}  // namespace

absl::Status CheckHost(const Devices& devices, const ServerOptions& options,
                       std::ostream& out) {
  REMUL_ASSIGN_OR_RETURN(const auto store,
                         Store::Create(devices, options.limits));
  REMUL_RETURN_IF_ERROR(DescribeHost(*store, out));
  // From then on, the devices are the scheduler's.
  std::vector<std::string> links;
  for (const auto& device : devices) {
    if (device->traits().is_host) break;
    const auto link = CheckLink(*device, *store, DeadlineOf(options));
    if (!link.ok())
      return {link.status().code(), absl::StrCat("device ", links.size(), ": ",
                                                 link.status().message())};
    links.push_back(*link);
  }
  Scheduler scheduler(*store, options.scheduler);
  Service service(*store, scheduler);
  bool right = true;
  for (int i = 0; i < std::ssize(devices); ++i) {
    const DeviceTraits& traits = devices[i]->traits();
    out << "device " << i << ": " << traits.name << "\n"
        << "  library: " << traits.library << "\n"
        << "  --device-memory: " << SizeText(store->heaps[i]->Size()) << "\n";
    if (!links.empty()) out << "  link: " << links[i] << "\n";
    right &= CheckProducts(i, service, options, out);
  }
  service.Drain(DeadlineOf(options));
  if (right) return absl::OkStatus();
  return absl::InternalError(
      devices[0]->traits().is_host
          ? "some products failed; if they were wrong, try another "
            "OPENBLAS_CORETYPE or OpenBLAS"
          : "some products failed; see whether --cuda-without all passes, and "
            "else try another driver or cuBLAS");
}

}  // namespace remul::server
