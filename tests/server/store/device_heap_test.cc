#include "server/store/device_heap.h"

#include <cstring>
#include <vector>

#include "common/retry.h"
#include "server/backend/cpu/cpu_device.h"
#include "server/scheduler/choose_device.h"
#include "server/store/store.h"
#include "tests/server/fake_device.h"
#include "tests/support/status_testing.h"

namespace remul::server {
namespace {

using ::testing::ElementsAre;
using Tensor = std::shared_ptr<StoredTensor>;

constexpr Tenant kOurs = Tenant::kDefault;
constexpr Tenant kTheirs = static_cast<Tenant>(7);
constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;
// A row is 1 KiB.
constexpr int64_t kRowsInMiB = 1024;

Layout Rows(int64_t rows) {
  return Layout::Create(DType::kF32, Dims{rows, 256}).value();
}

// Each of two devices has room for 52 MiB of tensors.
class DeviceHeapTest : public ::testing::Test {
 protected:
  Tensor Named(int64_t rows, Tenant tenant = kOurs) {
    Tensor tensor = store->NewTensor(Rows(rows));
    tensor->AllowGrowth();
    EXPECT_EQ(tensor->Allocate(tenant, home), absl::OkStatus());
    return tensor;
  }

  Tensor Longer(const Tensor& tensor, int64_t more) {
    return tensor->Extend(Rows(tensor->padded().rows() + more), kOurs, home)
        .value()
        .tensor;
  }

  std::shared_ptr<Replica> Replicate(const Tensor& tensor,
                                     Tenant tenant = kOurs) {
    auto replica = tensor->ReplicaOn(other, tenant, {}).value();
    replica->Await([](const absl::Status&) {});
    replica->Finish(absl::OkStatus());
    return replica;
  }

  FakeDevice::Counts& counts() {
    return static_cast<FakeDevice&>(*devices[0]).counts();
  }

  const std::array<std::unique_ptr<Device>, 2> devices = {
      std::make_unique<FakeDevice>(), std::make_unique<FakeDevice>()};
  const std::unique_ptr<Store> store =
      Store::Create(devices, {.device_bytes = 64 * kMiB}).value();
  DeviceHeap& home = *store->heaps[0];
  DeviceHeap& other = *store->heaps[1];
};

TEST_F(DeviceHeapTest, ALargeTensorGrowsAtItsAddressUpToTheLimit) {
  const Tensor first = Named(4 * kRowsInMiB);
  Tensor tensor = first;
  while (home.TensorRoom() > 0) {
    tensor = Longer(tensor, kRowsInMiB);
    ASSERT_EQ(tensor->buffer()->data(), first->buffer()->data());
  }
  EXPECT_EQ(tensor->layout().bytes(), 52 * kMiB);
  EXPECT_EQ(counts().page_bytes, 52 * kMiB);
  EXPECT_EQ(counts().cache_limit, 12 * kMiB);
  tensor.reset();
  EXPECT_EQ(home.TensorBytes(kOurs), 4 * kMiB);
  EXPECT_EQ(counts().cache_limit, 60 * kMiB);
  EXPECT_EQ(Longer(first, 1)->buffer()->data(), first->buffer()->data());
}

TEST_F(DeviceHeapTest, ASmallTensorTakesNoPageAndIsSeldomCopied) {
  std::vector<Tensor> held = {Named(1)};
  EXPECT_EQ(home.TensorBytes(kOurs), kKiB);
  int copies = 0;
  while (held.size() < 20 * kRowsInMiB) {
    const Tensor& last = held.back();
    Tensor longer = Longer(last, 1);
    copies += longer->buffer()->data() != last->buffer()->data() ? 1 : 0;
    held.push_back(std::move(longer));
  }
  EXPECT_LT(copies, 35);
  EXPECT_LT(home.TensorBytes(kOurs), 26 * kMiB);
}

TEST_F(DeviceHeapTest, RowsOfZerosStayAsTheyAreWhenATensorGrows) {
  const Tensor first = Named(40 * kRowsInMiB + 1);
  std::byte* const data = first->buffer()->data();
  const int64_t used = first->padded().used_bytes();
  data[0] = std::byte{5};
  data[used] = std::byte{0};
  REMUL_ASSERT_OK_AND_ASSIGN(
      const auto longer, first->Extend(Rows(40 * kRowsInMiB + 2), kOurs, home));
  EXPECT_EQ(longer.shared_rows, 40 * kRowsInMiB);
  longer.tensor->buffer()->data()[used] = std::byte{1};
  EXPECT_EQ(longer.tensor->buffer()->data()[0], std::byte{5});
  EXPECT_EQ(data[used], std::byte{0});
}

TEST_F(DeviceHeapTest, DroppedPagesAreUsedAgainOrGivenUp) {
  Named(30 * kRowsInMiB);
  const int allocations = counts().allocations;
  Named(30 * kRowsInMiB);
  EXPECT_EQ(counts().allocations, allocations);
  REMUL_ASSERT_OK(home.AllocateTensor(kOurs, 40 * kMiB));
  EXPECT_EQ(counts().page_bytes, 0);
}

TEST(HostHeapTest, AChainOfManyAppendsIsFreedWithoutRecursion) {
  const std::array<std::unique_ptr<Device>, 1> devices = {OpenCpuDevice()};
  const auto store =
      Store::Create(devices, {.device_bytes = 32 * kGiB}).value();
  DeviceHeap& heap = *store->heaps[0];
  auto buffer = heap.AllocateGrowing(kOurs, kMiB).value();
  for (int i = 0; i < 200000; ++i)
    buffer = heap.Grow(kOurs, buffer, buffer->size + 1).value();
  buffer.reset();
  EXPECT_EQ(heap.TensorBytes(kOurs), 0);
}

TEST_F(DeviceHeapTest, AReplicaIsFilledOnceForAllWhoWantIt) {
  const Tensor tensor = Named(kRowsInMiB);
  const auto replica = tensor->ReplicaOn(other, kOurs, {}).value();
  EXPECT_EQ(tensor->ReplicaOn(other, kOurs, {}).value(), replica);
  int told = 0;
  const auto waiter = [&](const absl::Status& status) {
    told += status.ok() ? 1 : 0;
  };
  EXPECT_EQ(replica->Await(waiter), tensor);
  EXPECT_EQ(replica->Await(waiter), nullptr);
  EXPECT_THAT(tensor->Devices(), ElementsAre(0));
  replica->Finish(absl::OkStatus());
  EXPECT_EQ(replica->Await(waiter), nullptr);
  EXPECT_EQ(told, 3);
  EXPECT_THAT(tensor->Devices(), ElementsAre(0, 1));
}

TEST_F(DeviceHeapTest, TheOldestReplicaGivesWayAndItsCallsAreDropped) {
  const Tensor older = Named(20 * kRowsInMiB);
  const Tensor newer = Named(20 * kRowsInMiB);
  std::shared_ptr<Replica> prepared = Replicate(older);
  Replicate(newer);
  store->before_drop = [&](const void* source) {
    if (source == older.get()) prepared.reset();
  };
  REMUL_ASSERT_OK(other.AllocateTensor(kOurs, 30 * kMiB));
  EXPECT_THAT(older->Devices(), ElementsAre(0));
  EXPECT_THAT(newer->Devices(), ElementsAre(0, 1));
  REMUL_ASSERT_OK(other.AllocateScratch(kOurs, 50 * kMiB));
  EXPECT_THAT(newer->Devices(), ElementsAre(0));
}

TEST_F(DeviceHeapTest, OnlyAnotherJobsReplicaIsWorthWaitingFor) {
  const Tensor tensor = Named(40 * kRowsInMiB);
  std::shared_ptr<Replica> running = Replicate(tensor);
  EXPECT_EQ(
      RetryMs(other.AllocateTensor(kOurs, 30 * kMiB, {&running, 1}).status()),
      0);
  EXPECT_THAT(tensor->Devices(), ElementsAre(0, 1));
  EXPECT_GT(RetryMs(other.AllocateTensor(kOurs, 30 * kMiB).status()), 0);
  running.reset();
  // It does not come back before the retry.
  EXPECT_THAT(tensor->ReplicaOn(other, kOurs, {}),
              FailsWith(kExhausted, "kept for a tensor"));
  REMUL_ASSERT_OK(other.AllocateTensor(kOurs, 30 * kMiB));
  REMUL_ASSERT_OK(tensor->ReplicaOn(other, kOurs, {}));
}

TEST_F(DeviceHeapTest, AQuotaEvictsOnlyItsOwnTenantsReplicas) {
  store->budget.SetQuotas(kTheirs, {.device_bytes = 15 * kMiB});
  const Tensor ours = Named(10 * kRowsInMiB);
  const Tensor theirs = Named(10 * kRowsInMiB, kTheirs);
  Replicate(ours);
  Replicate(theirs, kTheirs);
  EXPECT_THAT(other.AllocateTensor(kTheirs, 16 * kMiB),
              FailsWith(kExhausted, "quota"));
  EXPECT_THAT(theirs->Devices(), ElementsAre(0, 1));
  REMUL_ASSERT_OK(other.AllocateTensor(kTheirs, 10 * kMiB));
  EXPECT_THAT(ours->Devices(), ElementsAre(0, 1));
}

TEST_F(DeviceHeapTest, OnlyHeavyUseSendsATensorToAnIdleDevice) {
  // Copying it takes about a millisecond.
  const DeviceNeeds needs{.operands = {Named(40 * kRowsInMiB)}};
  needs.operands[0]->NoteCall(1e-3);
  Time now = Clock::now();
  const auto calls_until_moved = [&](double load, Clock::duration pause) {
    int calls = 1;
    while (calls < 100 && ChooseByLoad(store->heaps, std::array{load, 0.0},
                                       needs, now += pause) == 0)
      ++calls;
    return calls;
  };
  EXPECT_EQ(calls_until_moved(0, std::chrono::milliseconds(1)), 100);
  EXPECT_EQ(calls_until_moved(10, std::chrono::seconds(1)), 100);
  {
    const auto crowding = other.AllocateTensor(kOurs, 20 * kMiB);
    EXPECT_EQ(calls_until_moved(10, std::chrono::seconds(0)), 100);
  }
  now += std::chrono::seconds(2);
  EXPECT_EQ(calls_until_moved(10, std::chrono::milliseconds(1)), 8);
}

}  // namespace
}  // namespace remul::server
