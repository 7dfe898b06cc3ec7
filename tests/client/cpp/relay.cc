#include "tests/client/cpp/relay.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "common/bulk.h"
#include "tests/support/loopback.h"

namespace remul {
namespace {

UniqueFd TcpSocket() {
  UniqueFd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  return fd;
}

}  // namespace

Relay::Relay(const std::string& target) : listener_(TcpSocket()) {
  address_ = BindToLoopback(listener_).value();
  EXPECT_EQ(listen(listener_.get(), 16), 0);
  const int port = std::stoi(target.substr(target.rfind(':') + 1));
  thread_ = std::jthread(
      [this, port](const std::stop_token& stop) { Forward(stop, port); });
}

void Relay::Forward(const std::stop_token& stop, int target_port) {
  std::vector<UniqueFd> ends;  // In pairs: a client's, then the server's.
  std::vector<char> buffer(1 << 16);
  while (!stop.stop_requested()) {
    std::vector<pollfd> ready;
    ready.reserve(ends.size() + 1);
    for (const UniqueFd& end : ends) ready.push_back({end.get(), POLLIN});
    ready.push_back({listener_.get(), POLLIN});
    poll(ready.data(), ready.size(), 5);
    for (size_t i = 0; i < ends.size(); ++i) {
      if (ready[i].revents == 0 || !ends[i].valid()) continue;
      const ssize_t size = read(ends[i].get(), buffer.data(), buffer.size());
      if (i % 2 == 1 && size > 0 && allowance_.fetch_sub(size) < size) break;
      const std::string_view bytes(buffer.data(), std::max<ssize_t>(size, 0));
      for (const char* feature : {"execute_stream", "\7handles"}) {
        if (older_ && i % 2 == 1 && bytes.find(feature) != bytes.npos)
          buffer[bytes.find(feature) + 1] = '?';
      }
      if (size <= 0 || (refuses_bulk_ && bytes.starts_with(kBulkPreface)) ||
          send(ends[i ^ 1].get(), buffer.data(), size, MSG_NOSIGNAL) != size) {
        ends[i] = {};
        ends[i ^ 1] = {};
      }
    }
    if (allowance_ < 0) {
      ends.clear();
      allowance_.store(kNoLimit);
    }
    if (down_) ends.clear();
    if (ready.back().revents == 0) continue;
    UniqueFd accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (down_) continue;
    ends.push_back(std::move(accepted));
    const sockaddr_in target{
        AF_INET, htons(target_port), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(
        connect(ends.emplace_back(TcpSocket()).get(),
                reinterpret_cast<const sockaddr*>(&target), sizeof(target)),
        0);
    ++accepted_;
  }
}

}  // namespace remul
