// Moves one buffer into another over loopback TCP, and meanwhile perhaps a
// second one back, each on connections of its own with a thread at each end.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <barrier>
#include <cerrno>
#include <cstdint>
#include <span>
#include <thread>
#include <vector>

#include "common/unique_fd.h"
#include "tests/bench/measure.h"
#include "tests/bench/operands.h"

namespace remul::bench {
namespace {

template <typename T>
T Checked(T result) {
  if (result < 0) Must(absl::ErrnoToStatus(errno, "a socket call failed"));
  return result;
}

struct Connection {
  UniqueFd sender;
  UniqueFd receiver;
};

Connection Connect() {
  const UniqueFd listener(Checked(socket(AF_INET, SOCK_STREAM, 0)));
  sockaddr_in loopback{.sin_family = AF_INET,
                       .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* address = reinterpret_cast<sockaddr*>(&loopback);
  socklen_t size = sizeof(loopback);
  Checked(bind(listener.get(), address, size));
  Checked(listen(listener.get(), 1));
  Checked(getsockname(listener.get(), address, &size));
  UniqueFd sender(Checked(socket(AF_INET, SOCK_STREAM, 0)));
  const int on = 1;
  Checked(setsockopt(sender.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
  Checked(connect(sender.get(), address, size));
  return {std::move(sender),
          UniqueFd(Checked(accept(listener.get(), nullptr, nullptr)))};
}

void Send(int fd, std::span<const std::byte> rest) {
  while (!rest.empty()) {
    rest = rest.subspan(Checked(send(fd, rest.data(), rest.size(), 0)));
  }
}

void Receive(int fd, std::span<std::byte> rest) {
  while (!rest.empty()) {
    const ssize_t count = Checked(recv(fd, rest.data(), rest.size(), 0));
    if (count == 0) Fail("a connection closed early");
    rest = rest.subspan(count);
  }
}

void Run(int64_t bytes, int64_t connections, int64_t bytes_back) {
  const std::vector<float> source =
      RandomValues<float>((bytes + bytes_back) / 4, /*seed=*/1);
  std::vector<float> target(source.size());
  const int runs =
      static_cast<int>(std::clamp<int64_t>((256 << 20) / bytes, 3, 51));
  const int ways = bytes_back > 0 ? 2 : 1;
  // The threads stay, so that starting them is not timed.
  std::barrier turn(1 + 2 * connections * ways);
  const auto repeat = [&](UniqueFd end, auto move, auto part) {
    for (int run = 0; run <= runs; ++run) {
      turn.arrive_and_wait();
      move(end.get(), part);
      turn.arrive_and_wait();
    }
  };
  std::vector<std::jthread> threads;
  for (int way = 0; way < ways; ++way) {
    const int64_t all = way == 0 ? bytes : bytes_back;
    for (int64_t i = 0; i < connections; ++i) {
      const size_t begin = way * bytes + all * i / connections;
      const size_t size = way * bytes + all * (i + 1) / connections - begin;
      auto [sender, receiver] = Connect();
      threads.emplace_back(
          repeat, std::move(sender), Send,
          std::as_bytes(std::span(source)).subspan(begin, size));
      threads.emplace_back(
          repeat, std::move(receiver), Receive,
          std::as_writable_bytes(std::span(target)).subspan(begin, size));
    }
  }
  const double seconds = MedianSeconds(1, runs, [&] {
    turn.arrive_and_wait();
    turn.arrive_and_wait();
  });
  if (target != source) Fail("wrong result: the bytes changed on their way");
  PrintFigures({{"seconds", seconds}});
}

}  // namespace
}  // namespace remul::bench

int main(int argc, char** argv) {
  namespace bench = remul::bench;
  if (argc != 3 && argc != 4)
    bench::Fail("usage: bench_bare_tcp BYTES CONNECTIONS [BYTES_BACK]");
  bench::Run(bench::ParseCount(argv[1]), bench::ParseCount(argv[2]),
             argc == 4 ? bench::ParseCount(argv[3]) : 0);
}
