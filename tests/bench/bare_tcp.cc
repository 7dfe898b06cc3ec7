// Moves a buffer into another over loopback TCP, with a thread at each end of
// each connection.
#include <netinet/in.h>
#include <sys/socket.h>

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

void Run(int64_t bytes, int64_t connection_count) {
  const std::vector<float> source = RandomValues<float>(bytes / 4, /*seed=*/1);
  std::vector<float> target(source.size());
  const auto from = std::as_bytes(std::span(source));
  const auto to = std::as_writable_bytes(std::span(target));
  std::vector<Connection> connections(connection_count);
  for (Connection& connection : connections) connection = Connect();

  const double seconds = MedianSeconds(1, 3, [&] {
    std::vector<std::jthread> threads;
    for (size_t i = 0; i < connections.size(); ++i) {
      const size_t begin = from.size() * i / connections.size();
      const size_t size = from.size() * (i + 1) / connections.size() - begin;
      threads.emplace_back(Send, connections[i].sender.get(),
                           from.subspan(begin, size));
      threads.emplace_back(Receive, connections[i].receiver.get(),
                           to.subspan(begin, size));
    }
  });
  if (target != source) Fail("wrong result: the bytes changed on their way");
  PrintFigures({{"seconds", seconds}});
}

}  // namespace
}  // namespace remul::bench

int main(int argc, char** argv) {
  namespace bench = remul::bench;
  if (argc != 3) bench::Fail("usage: bench_bare_tcp BYTES CONNECTIONS");
  bench::Run(bench::ParseCount(argv[1]), bench::ParseCount(argv[2]));
}
