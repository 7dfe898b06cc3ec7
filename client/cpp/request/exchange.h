#ifndef REMUL_CLIENT_CPP_REQUEST_EXCHANGE_H_
#define REMUL_CLIENT_CPP_REQUEST_EXCHANGE_H_

#include <google/protobuf/arena.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "client/cpp/base/deadline.h"
#include "remul/v1/local.pb.h"

namespace remul::internal {

// What is known of a call at the server.
enum class CallOutcome : uint8_t {
  kNotStarted,  // It may safely be sent again.
  kUnknown,     // It may have run, and may still be writing to its regions.
  kAnswered,
};

// The tags of protobuf's wire format, for the few fields that are read or
// written without a message.
constexpr uint32_t NumberTag(int field) { return field << 3; }
constexpr uint32_t BytesTag(int field) { return field << 3 | 2; }

// The call that frees an unnamed tensor.
inline v1::LocalRequest Deletion(const std::string& handle) {
  v1::LocalRequest message;
  message.mutable_delete_tensor()->mutable_tensor()->set_handle(handle);
  return message;
}

// Ends a call that was started without waiting.
using Done = absl::AnyInvocable<void(absl::Status)>;

// One unary call and its answer, on either lane: the local lane's envelopes
// also say which gRPC method is meant. A small call needs no heap for them.
class Exchange {
 public:
  explicit Exchange(Deadline deadline) : deadline_(deadline) {}

  Deadline deadline() const { return deadline_; }
  // It has no id or timeout, which are the connection's to add.
  v1::LocalRequest& message() { return Made(message_); }
  v1::LocalResponse& response() { return Made(response_); }
  // Has `response` stand in for its own. Only a Done may then read it.
  void LendResponse(v1::LocalResponse& response) { response_ = &response; }
  CallOutcome outcome() const { return outcome_; }
  void set_outcome(CallOutcome outcome) { outcome_ = outcome; }

  // Bytes that the local lane is to send, once, in place of message().
  using Serialized = std::shared_ptr<const std::string>;
  bool is_serialized() const { return serialized_ != nullptr; }
  void set_serialized(Serialized bytes) { serialized_ = std::move(bytes); }
  Serialized TakeSerialized() { return std::move(serialized_); }

 private:
  using Arena = google::protobuf::Arena;

  // An arena's first block serves only the thread that made the arena, so that
  // is left to the first thread that needs one.
  template <typename Message>
  Message& Made(Message*& message) {
    if (message == nullptr) {
      if (!arena_) arena_.emplace(block_, sizeof(block_));
      message = Message::default_instance().New(&*arena_);
    }
    return *message;
  }

  const Deadline deadline_;
  CallOutcome outcome_ = CallOutcome::kNotStarted;
  Serialized serialized_;
  v1::LocalRequest* message_ = nullptr;
  v1::LocalResponse* response_ = nullptr;
  alignas(8) char block_[2560];
  std::optional<Arena> arena_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_REQUEST_EXCHANGE_H_
