#include "server/store/store.h"

#include <random>
#include <thread>

#include "common/retry.h"
#include "tests/server/fake_device.h"
#include "tests/support/status_testing.h"

namespace remul::server {
namespace {

using ::testing::IsEmpty;
using ::testing::SizeIs;
using Tensor = std::shared_ptr<StoredTensor>;

constexpr Tenant kOurs = Tenant::kDefault;
constexpr Tenant kTheirs = static_cast<Tenant>(7);
constexpr auto kNotFound = absl::StatusCode::kNotFound;
constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;
constexpr Clock::duration kTick(1);

class StoreTest : public ::testing::Test {
 protected:
  Tensor NewTensor() {
    return store.NewTensor(Layout::Create(DType::kF32, Dims{2, 2}).value());
  }

  const std::array<std::unique_ptr<Device>, 1> devices = {
      std::make_unique<FakeDevice>()};
  const std::unique_ptr<Store> owner =
      Store::Create(devices, {.device_bytes = 16 * kMiB}).value();
  Store& store = *owner;
  const Time start = Clock::now();
};

TEST_F(StoreTest, BudgetCountsInAllAndByTenantUntilReleased) {
  const Budget::Account account =
      store.budget.Open({.name = "marbles", .limit = 100});
  {
    const auto ours = store.budget.Reserve(account, kOurs, 60);
    const auto theirs = store.budget.Reserve(account, kTheirs, 40);
    EXPECT_THAT(store.budget.Reserve(account, kOurs, 1),
                FailsWith(kExhausted, "marbles is 100"));
    EXPECT_EQ(store.budget.Used(account, kTheirs), 40);
  }
  EXPECT_EQ(store.budget.Used(account), 0);
}

TEST_F(StoreTest, ARefusalInvitesARetryOnlyWhereWaitingCanHelp) {
  const auto account = store.budget.Open(
      {.limit = 100, .quota = &Quotas::queued_bytes, .retry_ms = 5});
  store.budget.SetQuotas(kTheirs, {.queued_bytes = 30});
  const auto held = store.budget.Reserve(account, kTheirs, 20);
  const auto refusal = [&](int64_t amount) {
    return store.budget.Reserve(account, kTheirs, amount).status();
  };
  EXPECT_THAT(refusal(11), FailsWith(kExhausted, "quota"));
  EXPECT_EQ(RetryMs(refusal(11)), 5);
  EXPECT_EQ(RetryMs(refusal(31)), 0);
  REMUL_ASSERT_OK(store.budget.Reserve(account, kOurs, 80));
}

TEST_F(StoreTest, AFloodLeavesAQuarterOfWhatItFinds) {
  const auto account = store.budget.Open({.limit = 1600, .shared = true});
  std::vector<Budget::Reservation> held;
  for (const auto& [connection, total] : {std::pair(1, 1200), {2, 1500}}) {
    while (true) {
      auto more = store.budget.Reserve(account, kOurs, 1, connection);
      if (!more.ok()) break;
      held.push_back(*std::move(more));
    }
    EXPECT_EQ(store.budget.Used(account), total);
  }
}

TEST_F(StoreTest, ThreadsThatShareItLeaveNothingBehind) {
  const int64_t used = store.heaps[0]->Used();
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 300; ++i) {
        const std::string lease = store.leases.Open({kOurs});
        const Tensor tensor = NewTensor();
        REMUL_ASSERT_OK(tensor->Allocate(kOurs, *store.heaps[0]));
        REMUL_ASSERT_OK(store.leases.Add(kOurs, lease, tensor));
        Swap swap{{.name = "w", .tensor = tensor, .expiry = start}};
        REMUL_ASSERT_OK(store.names.Commit(kOurs, {&swap, 1}));
        *store.staging.Take(1 + i).value() = std::byte{1};
        store.leases.Detach(lease, start);
        store.leases.Expire(start + store.limits.lease_grace);
        store.names.Expire(start);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(store.heaps[0]->Used(), used);
  EXPECT_EQ(store.budget.Used(store.tensor_count), 0);
}

TEST_F(StoreTest, TensorsLeaveScratchForRunningWork) {
  DeviceHeap& heap = *store.heaps[0];
  REMUL_ASSERT_OK_AND_ASSIGN(const auto all,
                             heap.AllocateTensor(kOurs, heap.TensorRoom()));
  EXPECT_THAT(heap.AllocateTensor(kOurs, 1),
              FailsWith(kExhausted, "--device-memory"));
  EXPECT_EQ(heap.ScratchLimit(), 2 * kMiB);
  REMUL_ASSERT_OK(heap.AllocateScratch(kOurs, heap.ScratchLimit()));
}

TEST_F(StoreTest, StagingPiecesAreDisjointAndJoinAgain) {
  std::mt19937 random(5);
  std::map<std::byte*, std::pair<int64_t, std::shared_ptr<std::byte>>> held;
  for (int i = 0; i < 3000; ++i) {
    if (held.size() > 20)
      held.erase(
          std::next(held.begin(), static_cast<int>(random() % held.size())));
    const auto bytes = static_cast<int64_t>(1 + random() % 300000);
    const auto piece = store.staging.Take(bytes).value();
    const auto [entry, added] = held.try_emplace(piece.get(), bytes, piece);
    ASSERT_TRUE(added);
    ASSERT_TRUE(entry == held.begin() ||
                std::prev(entry)->first + std::prev(entry)->second.first <=
                    piece.get());
    ASSERT_TRUE(std::next(entry) == held.end() ||
                piece.get() + bytes <= std::next(entry)->first);
  }
  held.clear();
  REMUL_ASSERT_OK(store.staging.Take(32 * kMiB));
  EXPECT_EQ(store.budget.Used(store.pinned), 32 * kMiB);
}

TEST_F(StoreTest, ALeaseEndsWhenItsGraceTimeDoesAndNotBefore) {
  const std::string lease = store.leases.Open({kOurs});
  const std::string handle =
      store.leases.Add(kOurs, lease, NewTensor()).value();
  store.leases.Detach(lease, start);
  REMUL_ASSERT_OK(store.leases.Resume({kOurs}, lease));
  store.leases.Expire(start + std::chrono::hours(1));
  store.leases.Detach(lease, start);
  store.leases.Expire(start + store.limits.lease_grace - kTick);
  REMUL_ASSERT_OK(store.leases.Find<Tensor>(kOurs, handle));
  store.leases.Expire(start + store.limits.lease_grace);
  EXPECT_THAT(store.leases.Find<Tensor>(kOurs, handle),
              FailsWith(kNotFound, handle));
  EXPECT_THAT(store.leases.Resume({kOurs}, lease), FailsWith(kNotFound, lease));
}

TEST_F(StoreTest, HandlesAndNamesAreTheirTenantsAlone) {
  const std::string lease = store.leases.Open({kOurs});
  const std::string handle =
      store.leases.Add(kOurs, lease, NewTensor()).value();
  Swap swap{{"w", NewTensor()}};
  REMUL_ASSERT_OK(store.names.Commit(kOurs, {&swap, 1}));
  EXPECT_THAT(store.leases.Remove<Tensor>(kTheirs, handle),
              FailsWith(kNotFound, "handle"));
  EXPECT_THAT(store.leases.Find<HostMemory>(kOurs, handle),
              FailsWith(kNotFound, "region"));
  EXPECT_THAT(store.leases.Close(kTheirs, lease),
              FailsWith(kNotFound, "lease"));
  EXPECT_THAT(store.names.Find(kTheirs, "w"), FailsWith(kNotFound, "\"w\""));
  EXPECT_THAT(store.names.List(kTheirs, "", "", 9), IsEmpty());
  EXPECT_THAT(store.names.List(kOurs, "", "", 9), SizeIs(1));
}

TEST_F(StoreTest, NamesAreSwappedTogetherOrNotAtAll) {
  std::array swaps = {Swap{{"a", NewTensor()}}, Swap{{"b", NewTensor()}, 5}};
  EXPECT_THAT(
      store.names.Commit(kOurs, swaps),
      FailsWith(absl::StatusCode::kFailedPrecondition, "if_generation is 5"));
  EXPECT_THAT(store.names.List(kOurs, "", "", 9), IsEmpty());
  swaps[1].expected = 0;
  REMUL_ASSERT_OK(store.names.Commit(kOurs, swaps));
  EXPECT_LT(swaps[0].entry.generation, swaps[1].entry.generation);
}

TEST_F(StoreTest, ANameExpiresUnlessItWasStoredAgain) {
  std::array swaps = {
      Swap{{.name = "a", .tensor = NewTensor(), .expiry = start}},
      Swap{{.name = "b", .tensor = NewTensor(), .expiry = start}}};
  REMUL_ASSERT_OK(store.names.Commit(kOurs, swaps));
  swaps[0].entry.expiry = Time::max();
  REMUL_ASSERT_OK(store.names.Commit(kOurs, {swaps.data(), 1}));
  store.names.Expire(start - kTick);
  EXPECT_THAT(store.names.List(kOurs, "", "", 9), SizeIs(2));
  store.names.Expire(start);
  REMUL_ASSERT_OK(store.names.Find(kOurs, "a"));
  EXPECT_THAT(store.names.Find(kOurs, "b"), FailsWith(kNotFound, "\"b\""));
}

}  // namespace
}  // namespace remul::server
