// host_program SCENARIO ADDRESS LANE: does to a client what real programs do,
// and prints "done", or what went wrong.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "remul/client.h"

namespace remul {
namespace {

using std::chrono::microseconds;

const char* address = nullptr;
Transport lane = Transport::kGrpc;

void Require(bool condition, const std::string& what) {
  if (condition) return;
  dprintf(STDOUT_FILENO, "%s\n", what.c_str());
  _exit(1);
}

template <typename T>
T Value(absl::StatusOr<T> result) {
  Require(result.ok(), result.status().ToString());
  return *std::move(result);
}

void RequireNamesFork(const absl::Status& status) {
  Require(absl::IsFailedPrecondition(status) &&
              absl::StrContains(status.message(), "forked"),
          "not blamed on the fork: " + status.ToString());
}

absl::StatusOr<Client> Connect() {
  return Client::Connect(address, {.transport = lane});
}

Array Full(const Dims& shape, int value) {
  Array array = Value(Array::Create(DType::kF32, shape));
  std::fill_n(array.data<float>(), array.elements(), value);
  return array;
}

// Multiplies `rows` rows of `value` by `ones`, which is 4 x 4.
void Multiply(const Client& client, const Operand& ones, int value,
              int rows = 1) {
  const Array a = Full({rows, 4}, value);
  const Array d = Value(value % 2 == 0 ? client.Matmul(a, ones)
                                       : client.Submit(a, ones).get())
                      .array;
  Require(std::count(d.data<float>(), d.data<float>() + d.elements(),
                     4 * value) == int64_t{4} * rows,
          "a wrong result");
}

void RequireSuccess(pid_t child) {
  int status = 0;
  Require(waitpid(child, &status, 0) == child && status == 0, "a child failed");
}

// Forks at random moments while other threads call.
void Forks() {
  std::optional<Client> client = Value(Connect());
  std::optional<RemoteTensor> ones = Value(client->Put(Full({4, 4}, 1)));
  const RemoteTensor named = Value(client->Put(Full({4, 4}, 1), {.name = "w"}));
  std::optional<Array> shared = Value(client->Empty(DType::kF32, {4, 4}));
  const Array a = Full({4, 4}, 1);
  const auto in_child = [&](int number) {
    alarm(60);
    RequireNamesFork(client->Matmul(a, a).status());
    RequireNamesFork(client->Submit(a, *ones).get().status());
    RequireNamesFork(client->List().status());
    RequireNamesFork(client->Empty(DType::kF32, {4}).status());
    RequireNamesFork(ones->Read().status());
    RequireNamesFork(named.Delete());
    const absl::StatusOr<Client> own = Connect();
    if (lane == Transport::kLocal) {
      Require(own.ok(), own.status().ToString());
      for (int i = 0; i < 50; ++i)
        Multiply(*own, i % 3 == 0 ? named : *ones, 1000 * number + i);
      Array out = Full({4, 4}, 0);
      Value(own->Matmul(a, a, {.out = out.view()}));
      RequireNamesFork(own->Matmul(a, a, {.out = shared->view()}).status());
    } else {
      RequireNamesFork(own.status());
    }
    shared.reset();
    ones.reset();
    client.reset();
  };
  std::vector<pid_t> children;
  {
    std::vector<std::jthread> callers;
    for (const RemoteTensor& b : {named, *ones}) {
      callers.emplace_back([&, b](const std::stop_token& stop) {
        for (int i = 0; !stop.stop_requested(); ++i)
          Multiply(*client, b, i % 1000);
      });
    }
    std::mt19937 random(1);
    for (int number = 1; number <= 12; ++number) {
      std::this_thread::sleep_for(microseconds(random() % 3000));
      if (children.emplace_back(fork()) != 0) continue;
      in_child(number);
      _exit(0);
    }
    std::ranges::for_each(children, RequireSuccess);
  }
  // A fork that runs no hook leaves malloc's locks as they are, so it waits for
  // a quiet moment.
  std::this_thread::sleep_for(microseconds(100000));
  const pid_t child = _Fork();
  if (child == 0) {
    in_child(13);
    _exit(0);
  }
  RequireSuccess(child);
  Multiply(*client, *ones, 5);
  Value(client->Matmul(a, *ones, {.out = shared->view()}));
  Require(shared->data<float>()[15] == 4, "the parent's array was not written");
}

// gRPC ends on a thread of its own, so the first children may be too early.
void ForkLater() {
  const Array ones = Full({4, 4}, 1);
  Multiply(Value(Connect()), ones, 1);
  for (int status = 1; status != 0;) {
    std::this_thread::sleep_for(microseconds(100000));
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      const absl::StatusOr<Client> client = Connect();
      client.ok() ? Multiply(*client, ones, 2)
                  : RequireNamesFork(client.status());
      _exit(client.ok() ? 0 : 2);
    }
    waitpid(child, &status, 0);
    Require(status == 0 || status == 2 << 8, "a child failed");
  }
}

std::atomic<int> handled = 0;

void Signals() {
  struct sigaction action {};
  action.sa_handler = [](int) { ++handled; };  // Without SA_RESTART.
  sigaction(SIGUSR1, &action, nullptr);
  const std::jthread sender(
      [target = pthread_self()](const std::stop_token& stop) {
        for (std::mt19937 random(2); !stop.stop_requested();) {
          std::this_thread::sleep_for(microseconds(random() % 200));
          pthread_kill(target, SIGUSR1);
        }
      });
  for (int round = 0; round < 4 || handled < 500; ++round) {
    const Client client = Value(Connect());
    const RemoteTensor ones = Value(client.Put(Full({4, 4}, 1)));
    Value(client.Empty(DType::kF32, {1 << 20}));
    for (int i = 0; i < 100; ++i) Multiply(client, ones, i, i < 2 ? 320000 : 1);
  }
}

// A signal that this thread blocks would end the program on any that does not.
void Sigwait() {
  const Client client = Value(Connect());
  const RemoteTensor ones = Value(client.Put(Full({4, 4}, 1)));
  for (const int rows : {1, 320000}) Multiply(client, ones, 1, rows);
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  kill(getpid(), SIGTERM);
  std::this_thread::sleep_for(microseconds(50000));
  int number = 0;
  Require(sigwait(&set, &number) == 0, "sigwait failed");
}

// Made before any of the library's own statics, and so destroyed after them.
struct Statics {
  ~Statics() {
    if (ones) Multiply(*client, *ones, 3, 320000);
    if (ones) Multiply(Value(Connect()), *ones, 2);
    std::puts("done");
  }

  std::optional<Client> client;
  std::optional<RemoteTensor> ones;
} statics;

void Run(const std::string& scenario) {
  if (scenario == "forks") return Forks();
  if (scenario == "fork-later") return ForkLater();
  if (scenario == "signals") return Signals();
  if (scenario == "sigwait") return Sigwait();
  statics.client = Value(Connect());
  const Array ones = Full({4, 4}, 1);
  if (scenario == "static") {
    statics.ones = Value(statics.client->Put(ones));
    return;
  }
  statics.client->Submit(ones, ones, {}, [](const auto&) { std::exit(0); });
  while (true) pause();
}

}  // namespace
}  // namespace remul

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  remul::address = argv[2];
  if (std::string(argv[3]) == "local") remul::lane = remul::Transport::kLocal;
  remul::Run(argv[1]);
}
