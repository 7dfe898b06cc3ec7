#include "client/cpp/cluster/submitted_calls.h"

#include <memory>

#include "client/cpp/cluster/cluster.h"

namespace remul::internal {

namespace {

// Those of which this thread is ending one, or null.
thread_local const SubmittedCalls* finishing = nullptr;

}  // namespace

void SubmittedCall::OnAnswer(absl::Status status) {
  if (retry_action() == RetryAction::kNone) {
    owner_->Finish(this, std::move(status));
  } else if (retry_action() == RetryAction::kWait) {
    owner_->Enqueue(owner_->starter_, &SubmittedCalls::Start, this,
                    retry_time());
  } else {
    owner_->Enqueue(owner_->workers_, &SubmittedCalls::Continue, this);
  }
}

SubmittedCalls::~SubmittedCalls() {
  for (void* memory : spare_) ::operator delete(memory);
}

bool SubmittedCalls::IsInCallback() const { return finishing == this; }

void SubmittedCalls::Close() {
  {
    Lock lock(mutex_);
    while (unfinished_ > 0) finished_.wait(lock);
  }
  for (TaskQueue* queue : {&workers_, &starter_, &timer_}) queue->Stop();
}

void* SubmittedCalls::Allocate() {
  const Lock lock(mutex_);
  ++unfinished_;
  if (spare_.empty()) return ::operator new(kCallBytes);
  void* const memory = spare_.back();
  spare_.pop_back();
  return memory;
}

void SubmittedCalls::Admit(SubmittedCall* call) {
  call->owner_ = this;
  in_callback ? Enqueue(starter_, &SubmittedCalls::Start, call) : Start(call);
}

void SubmittedCalls::Start(SubmittedCall* call) {
  const absl::StatusOr<Daemon*> daemon = cluster_.Choose(*call);
  if (!daemon.ok()) return Finish(call, daemon.status());
  call->daemon_ = *daemon;
  if (!(*daemon)->Start(*call))
    Enqueue(workers_, &SubmittedCalls::Continue, call);
}

void SubmittedCalls::Continue(SubmittedCall* call) {
  Finish(call, cluster_.Run(*call, *call->daemon_));
}

void SubmittedCalls::Enqueue(TaskQueue& queue, Step step, SubmittedCall* call,
                             Deadline time) {
  const TaskQueue::Key expiry =
      timer_.Post([this, call] { Finish(call, TimedOut()); }, call->deadline());
  queue.Post(
      [this, step, call, expiry] {
        if (timer_.Cancel(expiry)) (this->*step)(call);
      },
      time);
}

void SubmittedCalls::Finish(SubmittedCall* call, absl::Status status) {
  constexpr size_t kMostSpare = 512;
  const SubmittedCalls* const outer = std::exchange(finishing, this);
  in_callback = true;
  call->Finish(std::move(status));
  void* const memory = dynamic_cast<void*>(call);
  std::destroy_at(call);
  finishing = outer;
  in_callback = outer != nullptr;
  const Lock lock(mutex_);
  spare_.size() < kMostSpare ? spare_.push_back(memory)
                             : ::operator delete(memory);
  if (--unfinished_ == 0) finished_.notify_all();
}

}  // namespace remul::internal
