#include "common/ring.h"

#include <array>
#include <memory>
#include <semaphore>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace remul {
namespace {

class RingTest : public ::testing::Test {
 protected:
  std::string Take() { return std::string(reader.Take(buffer).value().bytes); }

  std::unique_ptr<Ring> ring = std::make_unique<Ring>();
  Ring::Writer writer{*ring};
  Ring::Reader reader{*ring};
  std::array<char, Ring::kMostBytes> buffer;
};

TEST_F(RingTest, PacketsOfEverySizeComeInOrderUntilItIsFull) {
  const auto packet = [](size_t i) {
    return std::string(1 + i % Ring::kMostBytes, static_cast<char>(i));
  };
  for (size_t first = 0; first < 3 * Ring::kSlots; first += Ring::kSlots) {
    for (size_t i = first; i < first + Ring::kSlots; ++i)
      ASSERT_TRUE(writer.Put(packet(i)));
    EXPECT_FALSE(writer.Put("x"));
    for (size_t i = first; i < first + Ring::kSlots; ++i)
      ASSERT_EQ(Take(), packet(i));
    EXPECT_EQ(Take(), "");
  }
  EXPECT_FALSE(writer.Put(std::string(Ring::kMostBytes + 1, 'x')));
}

TEST_F(RingTest, OneNudgeIsDueForEachSleep) {
  for (int round = 0; round < 2; ++round) {
    for (const bool first : {true, false}) {
      ASSERT_TRUE(writer.Put("x"));
      EXPECT_EQ(writer.NeedsNudge(), first);
    }
    Take();
    EXPECT_FALSE(reader.PrepareToSleep());
    Take();
    EXPECT_TRUE(reader.PrepareToSleep());
  }
}

TEST_F(RingTest, AReaderThatSleepsMissesNothing) {
  constexpr int kCount = 20000;
  std::counting_semaphore<> nudges(0);
  const std::jthread sender([&] {
    for (int i = 0; i < kCount; ++i) {
      while (!writer.Put(std::to_string(i))) std::this_thread::yield();
      if (writer.NeedsNudge()) nudges.release();
    }
  });
  for (int i = 0; i < kCount;) {
    if (const std::string packet = Take(); !packet.empty()) {
      EXPECT_EQ(packet, std::to_string(i++));
    } else if (reader.PrepareToSleep()) {
      EXPECT_TRUE(nudges.try_acquire_for(std::chrono::minutes(1)));
    }
  }
}

TEST(RingRaceTest, APacketIsEitherTakenOrWithdrawn) {
  for (int round = 0; round < 200; ++round) {
    const auto ring = std::make_unique<Ring>();
    Ring::Writer writer(*ring);
    for (size_t i = 0; i < Ring::kSlots; ++i)
      ASSERT_TRUE(writer.Put(std::to_string(i)));
    std::vector<std::atomic<int>> seen(Ring::kSlots);
    const auto count = [&](std::string_view packet) {
      ++seen.at(std::stoi(std::string(packet)));
    };
    std::jthread taker([&] {
      Ring::Reader reader(*ring);
      std::array<char, Ring::kMostBytes> buffer;
      for (std::string_view packet;
           !(packet = reader.Take(buffer)->bytes).empty();)
        count(packet);
    });
    while (seen[0] == 0) std::this_thread::yield();
    writer.Withdraw(count);
    taker.join();
    for (const std::atomic<int>& times : seen) ASSERT_EQ(times, 1);
  }
}

}  // namespace
}  // namespace remul
