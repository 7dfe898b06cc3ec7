#ifndef REMUL_CLIENT_LOAD_DRIVER_H_
#define REMUL_CLIENT_LOAD_DRIVER_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include "client/load/calls.h"
#include "client/load/stats.h"
#include "remul/client.h"

namespace remul::load {

using Time = std::chrono::steady_clock::time_point;

// Makes the calls of one connection.
class Driver {
 public:
  struct Options {
    int slots;
    // Calls a second in an open loop; 0 for a closed one.
    double rate;
    // Makes blocking calls. For a closed loop with one slot.
    bool synchronous;
    absl::Duration timeout;
    uint64_t seed;
  };

  // `kinds` were made for `client` and `options.slots`.
  Driver(const Client& client, std::vector<std::unique_ptr<Calls>> kinds,
         Options options);

  // Starts calls from `begin` to `end`, and waits for their answers. With
  // `sample`, which may be asked once, results from all of that time are kept.
  Stats Drive(Time begin, Time end, bool sample);

  // Adds the verdicts on the kept results.
  void Check(Stats& stats);

 private:
  struct Sample {
    Calls* kind;
    int result;
    int input;
    bool succeeded = false;
  };
  // A call in flight.
  struct Slot final : Receiver {
    void Receive(const absl::Status& status,
                 const CallReport* report) override {
      driver->Record(*this, status, report);
    }

    Driver* driver = nullptr;
    int index = 0;
    int input = 0;
    Time start;
    const Work* work = nullptr;
    Sample* sample = nullptr;
  };

  void DriveOpen();
  void Call(Slot& slot, Time start);
  void Record(Slot& slot, const absl::Status& status, const CallReport* report);
  // Null if none is idle by `until`.
  Slot* TakeSlot(Time until);

  const Client& client_;
  std::vector<std::unique_ptr<Calls>> kinds_;
  const Options options_;
  const std::chrono::microseconds spin_;
  std::mt19937_64 random_;
  std::discrete_distribution<int> draw_kind_;
  std::vector<Slot> slots_;

  Time begin_;
  Time end_;
  // By kind: how many samples were taken. Empty while none are wanted.
  std::vector<int> sampled_;
  std::vector<Sample> samples_;

  // Guards the two below, and each sample's outcome.
  std::mutex mutex_;
  Stats stats_;
  std::vector<Slot*> idle_;
  std::atomic<bool> any_idle_ = true;
  std::condition_variable slot_freed_;
};

}  // namespace remul::load

#endif  // REMUL_CLIENT_LOAD_DRIVER_H_
