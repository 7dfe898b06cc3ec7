#include "server/service/transfer/carrier.h"

#include "google/protobuf/io/coded_stream.h"

namespace remul::server {

Carrier::State Carrier::state() const {
  absl::MutexLock lock(&mutex_);
  return state_;
}

void Carrier::Break() {
  {
    absl::MutexLock lock(&mutex_);
    if (state_ != State::kOpen) return;
    state_ = State::kBroken;
    outgoing_.clear();
    incoming_.clear();
  }
  progress_->Notify();
  Wake();
}

int64_t Carrier::Push(const v1::Frame& frame, std::vector<HostMemory> memory) {
  std::string header(sizeof(uint32_t), '\0');
  google::protobuf::io::CodedOutputStream::WriteLittleEndian32ToArray(
      static_cast<uint32_t>(frame.ByteSizeLong()),
      reinterpret_cast<uint8_t*>(header.data()));
  frame.AppendToString(&header);
  Outgoing outgoing = {HostMemory::Of(std::move(header))};
  int64_t mark = 0;
  {
    absl::MutexLock lock(&mutex_);
    mark = ++pushed_;
    if (state_ != State::kOpen) return mark;
    ended_ = memory.empty();
    if (direction_ == Direction::kDown) {
      outgoing.insert(outgoing.end(), memory.begin(), memory.end());
    } else {
      for (size_t i = 0; i < memory.size(); ++i)
        incoming_.push_back({std::move(memory[i]), i + 1 == memory.size()});
    }
    outgoing_.push_back(std::move(outgoing));
  }
  Wake();
  return mark;
}

int64_t Carrier::frames_moved() const {
  absl::MutexLock lock(&mutex_);
  return direction_ == Direction::kUp ? received_ : sent_;
}

int64_t Carrier::activity() const {
  absl::MutexLock lock(&mutex_);
  return activity_;
}

bool Carrier::Attach(std::function<void()> wake) {
  absl::MutexLock wake_lock(&wake_mutex_);
  absl::MutexLock lock(&mutex_);
  if (state_ != State::kOpen || std::exchange(attached_, true)) return false;
  wake_ = std::move(wake);
  return true;
}

void Carrier::Detach() {
  {
    absl::MutexLock lock(&wake_mutex_);
    wake_ = nullptr;
  }
  Break();
}

Carrier::Outgoing Carrier::TakeOutgoing() {
  absl::MutexLock lock(&mutex_);
  if (outgoing_.empty()) return {};
  Outgoing next = std::move(outgoing_.front());
  outgoing_.pop_front();
  return next;
}

void Carrier::Sent(bool all) {
  absl::MutexLock lock(&mutex_);
  ++activity_;
  if (!all) return;
  ++sent_;
  FinishIfDone();
  if (direction_ == Direction::kDown || sent_ == 1) progress_->Notify();
}

HostMemory Carrier::Expected() const {
  absl::MutexLock lock(&mutex_);
  return incoming_.empty() ? HostMemory() : incoming_.front().memory;
}

void Carrier::Received(int64_t bytes) {
  absl::MutexLock lock(&mutex_);
  if (state_ != State::kOpen) return;
  ++activity_;
  auto& [memory, ends_frame] = incoming_.front();
  memory = memory.After(bytes);
  if (memory.size > 0) return;
  const bool whole = ends_frame;
  incoming_.pop_front();
  if (!whole) return;
  ++received_;
  FinishIfDone();
  progress_->Notify();
}

bool Carrier::HasAllInput() const {
  absl::MutexLock lock(&mutex_);
  return direction_ == Direction::kDown || (ended_ && incoming_.empty());
}

void Carrier::FinishIfDone() {
  if (state_ != State::kOpen || !ended_ || sent_ < pushed_ ||
      !incoming_.empty())
    return;
  state_ = State::kFinished;
  progress_->Notify();
}

void Carrier::Wake() {
  absl::MutexLock lock(&wake_mutex_);
  if (wake_) wake_();
}

}  // namespace remul::server
