#ifndef REMUL_TESTS_CLIENT_CPP_RELAY_H_
#define REMUL_TESTS_CLIENT_CPP_RELAY_H_

#include <atomic>
#include <cstdint>
#include <limits>
#include <string>
#include <thread>

#include "common/unique_fd.h"

namespace remul {

// Forwards TCP connections to a port on loopback, and breaks them on command.
class Relay {
 public:
  // `target` is 127.0.0.1:PORT.
  explicit Relay(const std::string& target);

  const std::string& address() const { return address_; }
  // How many connections it has accepted.
  int accepted() const { return accepted_; }

  // Closes all connections, once, rather than pass on more than `bytes` from
  // the server. A negative count does so at once.
  void CutAfter(int64_t bytes) { allowance_ = bytes; }
  // From now on the server looks like one without ExecuteStream.
  void PlayOlderServer() { older_ = true; }
  // From now on it closes the connections that are not gRPC's.
  void RefuseBulk() { refuses_bulk_ = true; }
  // While it is down, it closes every connection, old or new.
  void SetDown(bool down) { down_ = down; }

 private:
  static constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

  void Forward(const std::stop_token& stop, int target_port);

  UniqueFd listener_;
  std::string address_;
  std::atomic<int> accepted_ = 0;
  std::atomic<int64_t> allowance_ = kNoLimit;
  std::atomic<bool> down_ = false;
  std::atomic<bool> older_ = false;
  std::atomic<bool> refuses_bulk_ = false;
  std::jthread thread_;
};

}  // namespace remul

#endif  // REMUL_TESTS_CLIENT_CPP_RELAY_H_
