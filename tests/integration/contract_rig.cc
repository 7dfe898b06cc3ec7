#include "tests/integration/contract_rig.h"

#include <cmath>
#include <cstring>
#include <future>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "server/daemon/server.h"
#include "tests/server/fake_device.h"

namespace remul {
namespace {

struct Running {
  std::tuple<DeviceKind, bool, Transport> key;
  std::unique_ptr<server::Server> server;
  std::optional<Client> client;
  std::vector<server::FakeDevice*> fakes;
  std::vector<Types> offered;
  Array shared;
};

// The rig of the last test. Tests run rig by rig, so few servers are started.
std::optional<Running> running;
std::optional<Running> running_cpu;

class StopAtEnd : public ::testing::Environment {
  void SetUp() override {
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  }
  void TearDown() override {
    running.reset();
    running_cpu.reset();
  }
};
[[maybe_unused]] const auto* const kEnvironment =
    ::testing::AddGlobalTestEnvironment(new StopAtEnd);

// Leaves `slot` as it is if that already runs `rig`.
absl::Status Start(const Rig& rig, std::optional<Running>& slot) {
  const std::tuple key(rig.kind, rig.tiny, rig.lane);
  if (slot && slot->key == key) return absl::OkStatus();
  slot.reset();
  Running started{key};
  server::Devices devices;
  while (devices.size() < 2) {
    REMUL_ASSIGN_OR_RETURN(devices.emplace_back(),
                           server::OpenTestDevice(rig.kind, rig.tiny));
    if (rig.kind == DeviceKind::kFake)
      started.fakes.push_back(
          static_cast<server::FakeDevice*>(devices.back().get()));
  }
  server::ServerOptions options{.listen = "127.0.0.1:0"};
  options.limits.device_bytes =
      devices[0]->traits().own_bytes() +
      (rig.tiny ? 3 * server::kMiB : 12 * server::kGiB);
  REMUL_ASSIGN_OR_RETURN(started.server,
                         server::Server::Start(std::move(devices), options));
  REMUL_ASSIGN_OR_RETURN(
      started.client,
      Client::Connect(started.server->address(), {.transport = rig.lane}));
  REMUL_ASSIGN_OR_RETURN(const ServerInfo info, started.client->Info());
  started.offered = info.devices[0].gemm_types;
  slot = std::move(started);
  return absl::OkStatus();
}

Dims HolderShape(Dims shape, Order order) {
  if (shape.empty()) return shape;
  if (shape.size() == 1)
    return {order == Order::kSparse
                ? 3 * shape[0]
                : shape[0] + (order == Order::kRows ? 0 : 3)};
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

// The tensor of `shape` within an array of HolderShape.
template <typename Tensor>
Tensor Within(Tensor holder, const Dims& shape, Order order) {
  if (order == Order::kRows || shape.empty()) return holder;
  const int64_t first = order == Order::kOffsetByOne ? 1 : 0;
  if (shape.size() == 1) {
    return order == Order::kSparse ? holder.Slice(0, 0, {}, 3)
                                   : holder.Slice(0, first, first + shape[0]);
  }
  if (order == Order::kColumns || order == Order::kWideColumns)
    holder = holder.Transposed();
  if (order == Order::kSparse)
    return holder.Slice(-2, 0, {}, 2).Slice(-1, 0, {}, 3);
  return holder.Slice(-2, 0, shape[shape.size() - 2])
      .Slice(-1, first, first + shape.back());
}

DType ScaleType(const Types& types) {
  return types.a == DType::kF64 ? DType::kF64 : DType::kF32;
}

const Values* OrNull(const std::optional<Values>& values) {
  return values ? &*values : nullptr;
}

Values Times(Values values, double factor) {
  for (double& value : values.data) value *= factor;
  return values;
}

}  // namespace

std::string Problem::ToString() const {
  const auto shape = [](const std::optional<Values>& values) {
    return values ? DimsToString(values->shape) : "none";
  };
  return absl::StrFormat(
      "%s%s @ %s%s to %s; alpha %g%+gi, beta %g%+gi, c %s, bias %s %s, "
      "activation %d, scales %s and %s, precision %d",
      DTypeName(types.a), DimsToString(a.shape), DTypeName(types.b),
      DimsToString(b.shape), DTypeName(types.d), alpha.real(), alpha.imag(),
      beta.real(), beta.imag(), shape(c), DTypeName(bias_type), shape(bias),
      activation, shape(scale_a), shape(scale_b), precision);
}

Values Apply(Transpose op, const Values& values) {
  if (op == Transpose::kNone) return values;
  Values swapped = server::Transposed(values);
  return op == Transpose::kConjugate ? server::Conjugated(std::move(swapped))
                                     : swapped;
}

void ContractTest::SetUp() {
  server::RequireDevice(GetParam().kind);
  if (IsSkipped() || HasFailure()) return;
  REMUL_ASSERT_OK(Start(GetParam(), running));
}

const std::string& ContractTest::address() const {
  return running->server->address();
}
Client& ContractTest::client() const { return *running->client; }
Client& ContractTest::cpu_client() {
  EXPECT_EQ(Start({DeviceKind::kCpu, false, Transport::kGrpc}, running_cpu),
            absl::OkStatus());
  return running_cpu.value().client.value();
}
const std::vector<Types>& ContractTest::offered() const {
  return running->offered;
}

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

Operand ContractTest::AnyInput(const Values& values, DType dtype, int homes) {
  const auto order = static_cast<Order>(Draw(2) == 0 ? 0 : Draw(6));
  return Input(values, dtype, order, static_cast<Home>(Draw(homes)));
}

OutputOptions ContractTest::AnyOutput(const Dims& shape, DType dtype) {
  const int choice = Draw(4);
  if (choice < 2) return {.keep = choice == 1};
  return {.out = Place(Filled(shape, 77), dtype, static_cast<Order>(Draw(6)),
                       /*shared=*/choice == 3)
                     .view};
}

void ContractTest::ReleaseArrays() {
  arrays_.clear();
  shared_used_ = 0;
}

Problem ContractTest::RandomProblem(const Types& types, const Shapes& shapes,
                                    const Recipe& recipe) {
  // If exact, whole multiples of `unit`, at most `most` of them.
  const auto draw = [&](DType type, const Dims& shape, int most, double unit) {
    if (!recipe.exact) return RandomValues(type, shape, random_);
    Values values = RandomIntegers(shape, -most, most, random_, unit);
    if (IsComplex(type))
      values.imag = RandomIntegers(shape, -most, most, random_, unit).data;
    return values;
  };
  Problem problem{types, draw(types.a, shapes.a, 3, 1),
                  draw(types.b, shapes.b, 3, 1)};
  if (types.d == DType::kI32) return problem;

  const bool complex = IsComplex(types.d);
  const Dims d = server::ProductShape(shapes.a, shapes.b);
  const int64_t m = d[d.size() - 2];
  const int64_t n = d.back();
  if (Draw(2) == 0) problem.alpha = {-0.75, complex ? 0.5 : 0};
  if (recipe.c) {
    problem.c = draw(types.d, Draw(3) == 0 ? Dims{1, n} : d, 50, 1);
    problem.beta = Draw(2) == 0 ? 1 : std::complex(1.5, complex ? -0.25 : 0);
  }
  if (recipe.bias) {
    const bool f32 =
        types.d == DType::kI8 || (SizeOf(types.d) == 2 && Draw(2) == 0);
    problem.bias_type = f32 ? DType::kF32 : types.d;
    problem.bias = draw(problem.bias_type, {n},
                        SizeOf(problem.bias_type) == 2 ? 200 : 4000, 1.0 / 64);
  }
  if (complex) return problem;

  problem.activation = recipe.activation;
  const auto scale = [&](const Dims& shape) {
    return draw(ScaleType(types), shape, 3, 0.5);
  };
  Dims rows(d.begin(), d.end() - 1);
  Dims columns = rows;
  columns.back() = n;
  switch (recipe.scales) {
    case Scales::kNone:
      break;
    case Scales::kScalar:
      problem.scale_a = Filled({}, 0.5);
      problem.scale_b = Filled({1}, -1.5);
      break;
    case Scales::kRows:
      problem.scale_a = scale({m});
      break;
    case Scales::kColumns:
      problem.scale_b = scale({n});
      break;
    case Scales::kBoth:
      problem.scale_a = scale({m});
      problem.scale_b = scale({n});
      break;
    case Scales::kBatched:
      // One in three has a single factor along one of its axes.
      for (Dims* shape : {&rows, &columns}) {
        if (Draw(3) == 0) (*shape)[random_() % shape->size()] = 1;
      }
      problem.scale_a = scale(rows);
      problem.scale_b = scale(columns);
  }
  if (types.a == DType::kI8 && !recipe.exact) {
    // Brings the sums to where few saturate, and the activations bend.
    const double unit = std::ldexp(types.d == DType::kI8 ? 0x1p-7 : 0x1p-12,
                                   -std::ilogb(shapes.a.back() + 1) / 2);
    if (problem.scale_a) {
      problem.scale_a = Times(*problem.scale_a, unit);
    } else {
      problem.alpha *= unit;
    }
  }
  return problem;
}

Recipe ContractTest::RandomRecipe() {
  if (Draw(2) == 0) return {.c = Draw(3) != 0};
  return {Draw(2) == 0, Draw(3) != 0, static_cast<Activation>(Draw(4)),
          static_cast<Scales>(Draw(2) == 0 ? 0 : 1 + Draw(5))};
}

MatmulOptions ContractTest::OptionsOf(const Problem& problem, int homes) {
  const auto input = [&](const std::optional<Values>& values, DType type) {
    return values ? std::optional(AnyInput(*values, type, homes))
                  : std::nullopt;
  };
  return {.alpha = problem.alpha,
          .beta = problem.c ? std::optional(problem.beta) : std::nullopt,
          .c = input(problem.c, problem.types.d),
          .bias = input(problem.bias, problem.bias_type),
          .activation = problem.activation,
          .scale_a = input(problem.scale_a, ScaleType(problem.types)),
          .scale_b = input(problem.scale_b, ScaleType(problem.types)),
          .out_dtype = problem.types.d,
          .precision = problem.precision};
}

Expected ContractTest::ExpectedOf(const Problem& problem) const {
  return {.a = problem.a,
          .b = problem.b,
          .input = problem.types.a,
          .output = problem.types.d,
          .alpha = problem.alpha,
          .beta = problem.beta,
          .c = OrNull(problem.c),
          .bias = OrNull(problem.bias),
          .activation = static_cast<Expected::Function>(problem.activation),
          .scale_a = OrNull(problem.scale_a),
          .scale_b = OrNull(problem.scale_b),
          .tf32 = problem.precision == Precision::kTf32,
          .gpu = GetParam().kind == DeviceKind::kCuda};
}

Values ContractTest::Read(const View& view) {
  return server::ReadValues(view.dtype(), view.shape(), view.strides(),
                            view.data());
}

Values ContractTest::Read(const OutputResult& result,
                          const std::optional<MutableView>& out) {
  if (!result.kept) return Read(out ? View(*out) : result.array.view());
  const absl::StatusOr<Array> fetched = result.kept->Read();
  if (fetched.ok()) return Read(fetched->view());
  ADD_FAILURE() << fetched.status();
  return {};
}

Values ContractTest::Multiply(const Operand& a, const Operand& b,
                              const MatmulOptions& options) {
  const absl::StatusOr<MatmulResult> result = client().Matmul(a, b, options);
  if (result.ok()) return Read(*result, options.out);
  ADD_FAILURE() << result.status();
  return {};
}

Values ContractTest::Multiply(const Problem& problem, int homes) {
  const Operand a = AnyInput(problem.a, problem.types.a, homes);
  const Operand b = AnyInput(problem.b, problem.types.b, homes);
  return Multiply(a, b, OptionsOf(problem, homes));
}

std::vector<absl::StatusOr<MatmulResult>> ContractTest::RunAtOnce(
    const std::vector<Product>& products) {
  const auto queued = [&] { return client().Info().value().queued_bytes; };
  constexpr size_t kHeldBack = 12;
  std::vector<std::future<absl::StatusOr<MatmulResult>>> futures;
  StallFakes(true);
  for (const auto& [a, b, options] : products) {
    if (futures.size() == kHeldBack) StallFakes(false);
    const bool held = !running->fakes.empty() && futures.size() < kHeldBack;
    const int64_t before = held ? queued() : 0;
    futures.push_back(client().Submit(a, b, options));
    // Until it has been admitted, or refused.
    for (int tries = 0; held && tries < 1000 && queued() <= before; ++tries) {
      if (futures.back().wait_for(std::chrono::milliseconds(1)) ==
          std::future_status::ready)
        break;
    }
  }
  StallFakes(false);
  std::vector<absl::StatusOr<MatmulResult>> results;
  results.reserve(futures.size());
  for (auto& future : futures) results.push_back(future.get());
  return results;
}

void ContractTest::StallFakes(bool stalled) {
  for (server::FakeDevice* fake : running->fakes)
    fake->faults().stalled = stalled;
}

int ContractTest::FakeLaunches() {
  int launches = 0;
  for (server::FakeDevice* fake : running->fakes)
    launches += fake->counts().gemms;
  return launches;
}

int ContractTest::FakeSelectingLaunches() {
  int launches = 0;
  for (server::FakeDevice* fake : running->fakes)
    launches += fake->counts().selecting_gemms;
  return launches;
}

bool ContractTest::TakesTurn() {
  return (turns_() % 2 == 0) == (GetParam().lane == Transport::kLocal);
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
// It takes minutes, so it runs only on demand.
INSTANTIATE_TEST_SUITE_P(DISABLED_Limited, ContractTest,
                         ::testing::Values(Rig{DeviceKind::kLimited, false,
                                               Transport::kLocal}));

}  // namespace remul
