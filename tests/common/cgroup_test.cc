#include "common/cgroup.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <utility>

namespace remul {
namespace {

namespace fs = std::filesystem;
using Pair = std::pair<int64_t, int64_t>;

constexpr int64_t kNone = CgroupLimits().cores;
constexpr char kV2[] =
    "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

// The bytes and the cores, on a host that has these files.
Pair LimitsWith(const std::map<std::string, std::string>& files) {
  const fs::path root =
      ::testing::TempDir() + "remul-cgroup-" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const CgroupLimits limits = ReadCgroupLimits(root);
  fs::remove_all(root);
  return {limits.memory_bytes, limits.cores};
}

TEST(CgroupTest, AContainerOfV2HasItsOwnAtTheTop) {
  EXPECT_EQ(LimitsWith({{"proc/self/cgroup", "0::/\n"},
                        {"proc/self/mountinfo", kV2},
                        {"cg/memory.max", "4294967296\n"},
                        {"cg/memory.high", "max\n"},
                        {"cg/cpu.max", "150000 100000\n"}}),
            Pair(4294967296, 2));
}

TEST(CgroupTest, TheLowestOfAllAncestorsHolds) {
  EXPECT_EQ(LimitsWith({{"proc/self/cgroup", "0::/pod/a:b\n"},
                        {"proc/self/mountinfo", kV2},
                        {"cg/pod/memory.high", "1000\n"},
                        {"cg/pod/cpu.max", "300000 100000\n"},
                        {"cg/pod/a:b/memory.max", "2000\n"},
                        {"cg/pod/a:b/cpu.max", "max 100000\n"},
                        {"cg/other/memory.max", "1\n"}}),
            Pair(1000, 3));
}

TEST(CgroupTest, AContainerOfV1HasPartOfTheTreeMounted) {
  EXPECT_EQ(
      LimitsWith(
          {{"proc/self/cgroup",
            "5:memory:/a\\x2db/c\n4:cpu,cpuacct:/a\\x2db\n3:cpuset:/\n0::/\n"},
           {"proc/self/mountinfo",
            "1 0 0:1 /a\\134x2db /m\\040m ro - cgroup cgroup rw,memory\n"
            "2 0 0:2 /a\\134x2db /cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
            "3 0 0:2 /a /other ro - cgroup cgroup rw,cpu,cpuacct\n"},
           {"m m/c/memory.limit_in_bytes", "9223372036854771712\n"},
           {"m m/c/memory.stat", "cache 5\nhierarchical_memory_limit 4096\n"},
           {"cpu/cpu.cfs_quota_us", "400000\n"},
           {"cpu/cpu.cfs_period_us", "100000\n"},
           {"other/cpu.cfs_quota_us", "1000\n"},
           {"other/cpu.cfs_period_us", "100000\n"}}),
      Pair(4096, 4));
}

TEST(CgroupTest, WhatIsMissingForeignOrUnreadableSetsNoLimit) {
  EXPECT_EQ(LimitsWith({}), Pair(kNone, kNone));
  EXPECT_EQ(LimitsWith({{"proc/self/cgroup", "0::/../outside\n"},
                        {"proc/self/mountinfo", kV2},
                        {"cg/memory.max", "1\n"}}),
            Pair(kNone, kNone));
  EXPECT_EQ(LimitsWith({{"proc/self/cgroup", "nonsense\n0::/\n"},
                        {"proc/self/mountinfo", kV2},
                        {"cg/memory.max", ""},
                        {"cg/cpu.max", "100000 0\n"},
                        {"cg/cpu.cfs_quota_us", "-1\n"},
                        {"cg/cpu.cfs_period_us", "100000\n"}}),
            Pair(kNone, kNone));
}

}  // namespace
}  // namespace remul
