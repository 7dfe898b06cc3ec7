#ifndef REMUL_CLIENT_CPP_EXCHANGE_H_
#define REMUL_CLIENT_CPP_EXCHANGE_H_

#include <google/protobuf/arena.h>

#include <cstdint>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "client/cpp/deadline.h"
#include "remul/v1/local.pb.h"

namespace remul::internal {

// What is known of a call at the server.
enum class Fate : uint8_t {
  kNotStarted,  // It may safely be sent again.
  kUnknown,     // It may have run, and may still be writing to its regions.
  kAnswered,
};

// Ends a call that was started without waiting.
using Done = absl::AnyInvocable<void(absl::Status)>;

// One unary call and its answer, on either lane: the local lane's envelopes
// also say which gRPC method is meant. A small call needs no heap for them.
class Exchange {
 public:
  explicit Exchange(Deadline deadline)
      : deadline_(deadline),
        arena_(block_, sizeof(block_)),
        message_(Arena::CreateMessage<v1::LocalRequest>(&arena_)),
        response_(Arena::CreateMessage<v1::LocalResponse>(&arena_)) {}

  Deadline deadline() const { return deadline_; }
  v1::LocalRequest& message() { return *message_; }
  v1::LocalResponse& response() { return *response_; }
  Fate fate() const { return fate_; }
  void set_fate(Fate fate) { fate_ = fate; }

 private:
  using Arena = google::protobuf::Arena;

  const Deadline deadline_;
  Fate fate_ = Fate::kNotStarted;
  alignas(8) char block_[2560];
  Arena arena_;
  v1::LocalRequest* const message_;
  v1::LocalResponse* const response_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_EXCHANGE_H_
