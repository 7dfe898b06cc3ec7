#include "tests/integration/contract_rig.h"

#include <cmath>
#include <cstring>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/daemon/server.h"

namespace remul {
namespace {

struct Running {
  std::tuple<DeviceKind, bool, Transport> key;
  std::unique_ptr<server::Server> server;
  std::optional<Client> client;
  Array shared;
};

// The rig of the last test. Tests run rig by rig, so few servers are started.
std::optional<Running> running;

class StopAtEnd : public ::testing::Environment {
  void SetUp() override {
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  }
  void TearDown() override { running.reset(); }
};
[[maybe_unused]] const auto* const kEnvironment =
    ::testing::AddGlobalTestEnvironment(new StopAtEnd);

absl::Status Start(const Rig& rig) {
  const std::tuple key(rig.kind, rig.tiny, rig.lane);
  if (running && running->key == key) return absl::OkStatus();
  running.reset();
  server::Devices devices;
  while (devices.size() < 2) {
    REMUL_ASSIGN_OR_RETURN(devices.emplace_back(),
                           server::OpenTestDevice(rig.kind, rig.tiny));
  }
  server::ServerOptions options{.listen = "127.0.0.1:0"};
  options.limits.device_bytes =
      devices[0]->traits().workspace_bytes +
      (rig.tiny ? 3 * server::kMiB : 12 * server::kGiB);
  Running started{key};
  REMUL_ASSIGN_OR_RETURN(started.server,
                         server::Server::Start(std::move(devices), options));
  REMUL_ASSIGN_OR_RETURN(
      started.client,
      Client::Connect(started.server->address(), {.transport = rig.lane}));
  running = std::move(started);
  return absl::OkStatus();
}

Dims HolderShape(Dims shape, Order order) {
  int64_t& rows = shape[shape.size() - 2];
  int64_t& cols = shape.back();
  if (order == Order::kColumns || order == Order::kWideColumns)
    std::swap(rows, cols);
  if (order == Order::kWideRows || order == Order::kWideColumns)
    cols = RoundUp(cols + 1, 8);
  if (order == Order::kOffsetByOne) cols += 3;
  if (order == Order::kSparse) rows *= 2, cols *= 3;
  return shape;
}

// The matrix of `shape` within an array of HolderShape.
template <typename Tensor>
Tensor Within(Tensor holder, const Dims& shape, Order order) {
  if (order == Order::kColumns || order == Order::kWideColumns)
    holder = holder.Transposed();
  if (order == Order::kSparse)
    return holder.Slice(-2, 0, {}, 2).Slice(-1, 0, {}, 3);
  const int64_t first = order == Order::kOffsetByOne ? 1 : 0;
  return holder.Slice(-2, 0, shape[shape.size() - 2])
      .Slice(-1, first, first + shape.back());
}

}  // namespace

void ContractTest::SetUp() {
  server::RequireDevice(GetParam().kind);
  if (IsSkipped() || HasFailure()) return;
  REMUL_ASSERT_OK(Start(GetParam()));
}

const std::string& ContractTest::address() const {
  return running->server->address();
}
Client& ContractTest::client() const { return *running->client; }

ContractTest::Placed ContractTest::Place(const Values& values, DType dtype,
                                         Order order, bool shared) {
  const Dims shape = HolderShape(values.shape, order);
  const int64_t bytes = Geometry(dtype, shape).bytes();
  constexpr int64_t kSharedBytes = 8 << 20;
  if (!shared) {
    arrays_.push_back(Array::Create(dtype, shape).value());
  } else if (shared_used_ + bytes > kSharedBytes) {
    arrays_.push_back(client().Empty(dtype, shape).value());
  } else {
    if (running->shared.bytes() == 0)
      running->shared = client().Empty(DType::kF64, {kSharedBytes / 8}).value();
    arrays_.emplace_back(
        std::shared_ptr<void>(running->shared.data() + shared_used_,
                              [](void*) {}),
        dtype, shape);
    shared_used_ += RoundUp(bytes, 16);
  }
  Array& whole = arrays_.back();
  if (bytes > 0) std::memset(whole.data(), 0xff, bytes);
  const MutableView view = Within(whole.view(), values.shape, order);
  server::WriteValues(values, dtype, view.strides(), view.data());
  return {&whole, view};
}

Operand ContractTest::Input(const Values& values, DType dtype, Order order,
                            Home home) {
  const Placed placed = Place(values, dtype, order, home == Home::kShared);
  if (home != Home::kStored) return placed.view;
  return Within(client().Put(*placed.whole).value(), values.shape, order);
}

void ContractTest::ReleaseArrays() {
  arrays_.clear();
  shared_used_ = 0;
}

Values ContractTest::Read(const View& view) {
  return server::ReadValues(view.dtype(), view.shape(), view.strides(),
                            view.data());
}

Values ContractTest::Multiply(const Operand& a, const Operand& b,
                              const MatmulOptions& options) {
  absl::StatusOr<MatmulResult> result = client().Matmul(a, b, options);
  if (result.ok() && result->kept) {
    absl::StatusOr<Array> fetched = result->kept->Read();
    if (fetched.ok()) return Read(fetched->view());
    result = fetched.status();
  }
  if (result.ok())
    return Read(options.out ? *options.out : result->array.view());
  ADD_FAILURE() << result.status();
  return {};
}

// One suite for each rig, so that its tests run together.
#define REMUL_RIG(Kind, Steps, tiny, Lane) \
  INSTANTIATE_TEST_SUITE_P(                \
      Kind##Steps##Lane, ContractTest,     \
      ::testing::Values(Rig{DeviceKind::k##Kind, tiny, Transport::k##Lane}))
#define REMUL_RIGS(Kind)              \
  REMUL_RIG(Kind, , false, Local);    \
  REMUL_RIG(Kind, , false, Grpc);     \
  REMUL_RIG(Kind, Tiny, true, Local); \
  REMUL_RIG(Kind, Tiny, true, Grpc)

REMUL_RIGS(Cpu);
REMUL_RIGS(Fake);
REMUL_RIGS(Cuda);

}  // namespace remul
