#include "server/transport/bulk/connection.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>

#include "common/bulk.h"

namespace remul::server {
namespace {

constexpr int64_t kTurnBytes = 4 * kMiB;

// For what a call that does not block has returned.
std::optional<int64_t> Moved(ssize_t count) {
  if (count > 0) return count;
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  return std::nullopt;
}

}  // namespace

BulkConnection::BulkConnection(UniqueFd socket, Service& service, Admit admit,
                               std::function<void()> wake)
    : socket_(std::move(socket)),
      service_(service),
      admit_(std::move(admit)),
      wake_(std::move(wake)) {}

BulkConnection::~BulkConnection() {
  if (carrier_ != nullptr) carrier_->Detach();
  shutdown(socket_.get(), SHUT_RDWR);
}

BulkConnection::Next BulkConnection::Serve() {
  for (int64_t moved = 0; moved < kTurnBytes;) {
    const std::optional<int64_t> sent = Send();
    if (!sent) return Next::kClose;
    if (carrier_ != nullptr) {
      const Carrier::State state = carrier_->state();
      if (state == Carrier::State::kBroken) return Next::kClose;
      if (state == Carrier::State::kFinished) {
        std::exchange(carrier_, nullptr)->Detach();
        idle_since_ = Clock::now();
      }
    }
    const std::optional<int64_t> received = Receive();
    if (!received) return Next::kClose;
    if (*sent + *received == 0) return Next::kWait;
    moved += *sent + *received;
  }
  return Next::kServeAgain;
}

bool BulkConnection::HasExpired(Time now) const {
  if (carrier_ != nullptr) return carrier_->state() == Carrier::State::kBroken;
  return now - idle_since_ >= service_.limits().upload_idle;
}

std::optional<int64_t> BulkConnection::Send() {
  if (sending_.empty() && carrier_ != nullptr) {
    for (HostMemory& part : carrier_->TakeOutgoing())
      sending_.push_back(std::move(part));
  }
  if (sending_.empty()) return 0;
  std::array<iovec, 64> parts;
  msghdr message{.msg_iov = parts.data(),
                 .msg_iovlen = std::min(parts.size(), sending_.size())};
  for (size_t i = 0; i < message.msg_iovlen; ++i)
    parts[i] = {sending_[i].data.get(), static_cast<size_t>(sending_[i].size)};
  const std::optional<int64_t> sent =
      Moved(sendmsg(socket_.get(), &message, MSG_NOSIGNAL));
  if (sent.value_or(0) == 0) return sent;
  for (int64_t left = *sent; left > 0;) {
    const int64_t some = std::min(left, sending_.front().size);
    sending_.front() = sending_.front().After(some);
    if (sending_.front().size == 0) sending_.pop_front();
    left -= some;
  }
  if (carrier_ != nullptr) carrier_->Sent(/*all=*/sending_.empty());
  return sent;
}

std::optional<int64_t> BulkConnection::Receive() {
  if (carrier_ != nullptr) {
    if (const HostMemory room = carrier_->Expected(); room.size > 0) {
      const auto count =
          Moved(recv(socket_.get(), room.data.get(), room.size, 0));
      if (count.value_or(0) > 0) carrier_->Received(*count);
      return count;
    }
  }
  std::array<char, kBulkWordBytes> bytes;
  const std::optional<int64_t> count =
      Moved(recv(socket_.get(), bytes.data(), bytes.size() - word_.size(), 0));
  if (count.value_or(0) == 0) return count;
  // Nothing was asked for, or the greeting has not even been read.
  if (carrier_ != nullptr || !sending_.empty()) return std::nullopt;
  word_.append(bytes.data(), *count);
  if (!greeted_ && !kBulkPreface.starts_with(word_)) return std::nullopt;
  if (word_.size() == kBulkWordBytes && !TakeWord()) return std::nullopt;
  return count;
}

bool BulkConnection::TakeWord() {
  const std::string word = std::exchange(word_, {});
  if (!std::exchange(greeted_, true)) {
    sending_.push_back(HostMemory::Of(service_.instance()));
    return true;
  }
  std::shared_ptr<Carrier> carrier = service_.tickets().Find(word, tenant_);
  if (carrier == nullptr || !admit_(carrier->owner()) ||
      !carrier->Attach(wake_))
    return false;
  tenant_ = carrier->owner().tenant;
  carrier_ = std::move(carrier);
  return true;
}

}  // namespace remul::server
