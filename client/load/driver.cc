#include "client/load/driver.h"

#include <sys/prctl.h>

#include <thread>
#include <utility>

#include "common/cores.h"

namespace remul::load {
namespace {

using Seconds = std::chrono::duration<double>;

Time Now() { return std::chrono::steady_clock::now(); }

}  // namespace

Driver::Driver(const Client& client, std::vector<std::unique_ptr<Calls>> kinds,
               Options options)
    : client_(client),
      kinds_(std::move(kinds)),
      options_(options),
      spin_(HasCoresToSpare() ? 200 : 0),
      random_(options.seed),
      slots_(options.slots) {
  std::vector<double> weights;
  size_t samples = 0;
  for (const auto& kind : kinds_) {
    weights.push_back(kind->work().weight);
    samples += kind->counts().samples;
  }
  draw_kind_ = {weights.begin(), weights.end()};
  samples_.reserve(samples);  // Slots point into it.
  for (int i = 0; i < options.slots; ++i) {
    slots_[i].driver = this;
    slots_[i].index = i;
    slots_[i].input = 2 * i;
    idle_.push_back(&slots_[i]);
  }
}

Stats Driver::Drive(Time begin, Time end, bool sample) {
  begin_ = begin;
  end_ = end;
  sampled_.assign(sample ? kinds_.size() : 0, 0);
  if (options_.rate > 0) {
    DriveOpen();
  } else {
    for (bool first = true; Slot* slot = TakeSlot(Time::max()); first = false) {
      const Time now = Now();
      if (now >= end && !first) {
        const std::lock_guard lock(mutex_);
        idle_.push_back(slot);
        any_idle_ = true;
        break;
      }
      Call(*slot, now);
    }
  }
  std::unique_lock lock(mutex_);
  slot_freed_.wait(lock, [&] { return idle_.size() == slots_.size(); });
  return std::exchange(stats_, {});
}

void Driver::DriveOpen() {
  // A call that is merely woken late is not a missed one.
  constexpr std::chrono::milliseconds kLateness{10};
  prctl(PR_SET_TIMERSLACK, 1);
  std::exponential_distribution<double> gap(options_.rate);
  const double length = Seconds(end_ - begin_).count();
  double due = gap(random_);
  while (due < length) {
    const Time start =
        begin_ + std::chrono::duration_cast<Time::duration>(Seconds(due));
    std::this_thread::sleep_until(start - spin_);
    Time now = Now();
    while (now < start) now = Now();
    Slot* slot = now < end_ + kLateness ? TakeSlot(end_) : nullptr;
    if (slot == nullptr) {
      std::poisson_distribution<int64_t> later((length - due) * options_.rate);
      const std::lock_guard lock(mutex_);
      stats_.missed = 1 + later(random_);
      return;
    }
    Call(*slot, start);
    due += gap(random_);
  }
}

void Driver::Call(Slot& slot, Time start) {
  const int drawn = draw_kind_(random_);
  Calls& kind = *kinds_[drawn];
  slot.input ^= 1;
  slot.start = start;
  slot.work = &kind.work();
  slot.sample = nullptr;
  if (!sampled_.empty() && sampled_[drawn] < kind.counts().samples &&
      start >=
          begin_ + (end_ - begin_) / kind.counts().samples * sampled_[drawn]) {
    slot.sample = &samples_.emplace_back(
        Sample{&kind, options_.slots + sampled_[drawn]++, slot.input});
  }
  kind.Call(client_, slot.input, slot.sample ? slot.sample->result : slot.index,
            options_.timeout, options_.synchronous, slot);
}

void Driver::Record(Slot& slot, const absl::Status& status,
                    const CallReport* report) {
  const std::chrono::nanoseconds latency = Now() - slot.start;
  const std::lock_guard lock(mutex_);
  if (status.ok()) {
    stats_.AddCall(*slot.work, latency.count(), *report);
    if (slot.sample != nullptr) slot.sample->succeeded = true;
  } else {
    stats_.AddError(status);
  }
  idle_.push_back(&slot);
  any_idle_ = true;
  slot_freed_.notify_one();
}

Driver::Slot* Driver::TakeSlot(Time until) {
  std::unique_lock lock(mutex_, std::defer_lock);
  // Sleeping, on the lock too, would cost more than a small call does.
  const auto try_lock = [&] { return any_idle_ && lock.try_lock(); };
  if (!try_lock()) {
    for (const Time stop = Now() + spin_; !try_lock() && Now() < stop;) {
    }
    if (!lock) lock.lock();
  }
  if (!slot_freed_.wait_until(lock, until, [&] { return !idle_.empty(); }))
    return nullptr;
  Slot* slot = idle_.back();
  idle_.pop_back();
  any_idle_ = !idle_.empty();
  return slot;
}

void Driver::Check(Stats& stats) {
  for (const Sample& sample : samples_) {
    if (sample.succeeded)
      stats.AddCheck(sample.kind->Check(client_, sample.input, sample.result,
                                        options_.timeout));
  }
}

}  // namespace remul::load
