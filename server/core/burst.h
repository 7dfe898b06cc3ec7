#ifndef REMUL_SERVER_CORE_BURST_H_
#define REMUL_SERVER_CORE_BURST_H_

#include <utility>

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
    if (send_ != nullptr) send_();
  }

  // Calls `send` when this thread's burst ends, or now if it has none.
  static void AtEnd(void (*send)()) {
    if (current_ == nullptr) return send();
    const auto earlier = std::exchange(current_->send_, send);
    if (earlier != nullptr && earlier != send) earlier();
  }

 private:
  static inline thread_local Burst* current_ = nullptr;

  void (*send_)() = nullptr;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_BURST_H_
