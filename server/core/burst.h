#ifndef REMUL_SERVER_CORE_BURST_H_
#define REMUL_SERVER_CORE_BURST_H_

#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"

namespace remul::server {

// While one lives, its thread is ending several calls in a row, and a transport
// may gather their replies. They do not nest.
class Burst {
 public:
  Burst() { current_ = this; }
  Burst(const Burst&) = delete;
  Burst& operator=(const Burst&) = delete;
  ~Burst() {
    current_ = nullptr;
    for (auto& send : at_end_) send();
  }

  // This thread's, or null.
  static Burst* Current() { return current_; }

  void AtEnd(absl::AnyInvocable<void()> send) {
    at_end_.push_back(std::move(send));
  }

 private:
  static inline thread_local Burst* current_ = nullptr;

  std::vector<absl::AnyInvocable<void()>> at_end_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_BURST_H_
