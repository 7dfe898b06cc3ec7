#include "server/service/prepared_calls.h"

#include "tests/server/jobs_fixture.h"

namespace remul::server {
namespace {

class PreparedCallsTest : public JobsTest {
 protected:
  PreparedCallsTest() { Open(DeviceKind::kCpu); }

  std::shared_ptr<StoredTensor> NewTensor() {
    return store->NewTensor(Layout::Create(kType, Dims{1}).value());
  }

  const void* Name(const std::string& name) {
    Swap swap{{.name = name, .tensor = NewTensor()}};
    const void* source = swap.entry.tensor.get();
    EXPECT_EQ(store->names.Commit(Tenant::kDefault, {&swap, 1}),
              absl::OkStatus());
    return source;
  }

  static void Add(PreparedCalls& calls, std::string request,
                  std::vector<const void*> sources) {
    calls.Add({Tenant::kDefault,
               std::move(request),
               std::move(sources),
               {std::make_shared<Work>()}},
              calls.epoch());
  }
  static bool Has(PreparedCalls& calls, const std::string& request) {
    return calls.Find(Tenant::kDefault, request) != nullptr;
  }
};

TEST_F(PreparedCallsTest, ADropRemovesOnlyTheCallsThatUsedIt) {
  PreparedCalls calls(*store);
  const void* x = Name("x");
  const void* y = Name("y");
  const std::string lease = store->leases.Open({});
  const HostMemory region = store->pinner.Allocate(4096).value();
  REMUL_ASSERT_OK(store->leases.Add(Tenant::kDefault, lease, region));
  const auto unnamed = NewTensor();
  const std::string handle =
      store->leases.Add(Tenant::kDefault, lease, unnamed).value();
  Add(calls, "x", {x, x});
  Add(calls, "xy", {x, y});
  Add(calls, "y", {y});
  Add(calls, "region", {y, region.data.get()});
  Add(calls, "unnamed", {unnamed.get()});
  const auto left = [&] {
    std::string all;
    for (const char* request : {"x", "xy", "y", "region", "unnamed"}) {
      if (Has(calls, request)) all += std::string(request) + " ";
    }
    return all;
  };

  // As an append does.
  Name("x");
  EXPECT_EQ(left(), "y region unnamed ");
  REMUL_ASSERT_OK(store->leases.Remove<std::shared_ptr<StoredTensor>>(
      Tenant::kDefault, handle));
  EXPECT_EQ(left(), "y region ");
  REMUL_ASSERT_OK(store->leases.Close(Tenant::kDefault, lease));
  EXPECT_EQ(left(), "y ");
  REMUL_ASSERT_OK(store->names.Remove(Tenant::kDefault, "y", 0));
  EXPECT_EQ(left(), "");
}

TEST_F(PreparedCallsTest, ACallThatWasCheckedBeforeADropIsNotKept) {
  PreparedCalls calls(*store);
  const void* x = Name("x");
  const uint64_t epoch = calls.epoch();
  Name("x");
  calls.Add({Tenant::kDefault, "x", {x}, {std::make_shared<Work>()}}, epoch);
  EXPECT_FALSE(Has(calls, "x"));
}

TEST_F(PreparedCallsTest, AFullCacheGivesUpTheLeastRecentlyUsed) {
  PreparedCalls calls(*store, 4 * kMiB);
  const auto request = [](int i) {
    return std::to_string(i) + std::string(8 * kKiB, ' ');
  };
  Add(calls, "hot", {});
  for (int i = 0; i < 1000; ++i) {
    Add(calls, request(i), {});
    ASSERT_TRUE(Has(calls, "hot"));
  }
  int kept = 0;
  for (int i = 0; i < 1000; ++i) kept += Has(calls, request(i)) ? 1 : 0;
  EXPECT_TRUE(Has(calls, request(999)));
  EXPECT_LT(8 * kKiB * kept, 4 * kMiB);
}

}  // namespace
}  // namespace remul::server
