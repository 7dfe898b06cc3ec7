#ifndef REMUL_CLIENT_CPP_TRANSPORT_GRPC_CHANNEL_H_
#define REMUL_CLIENT_CPP_TRANSPORT_GRPC_CHANNEL_H_

// Calls on one TCP connection. No other header shows gRPC's.

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "client/cpp/base/deadline.h"
#include "client/cpp/base/settings.h"
#include "client/cpp/request/exchange.h"
#include "client/cpp/transport/staging_pool.h"
#include "google/protobuf/message.h"

namespace remul::internal {

// The most data in one message of a stream.
inline constexpr int64_t kChunkBytes = 1 << 20;
// The same, within a server's limit.
inline int64_t ChunkBytes(int64_t max_message_bytes) {
  return std::clamp<int64_t>((max_message_bytes / 256 - 1) * 256, 256,
                             kChunkBytes);
}

// What a call's status tells of it. gRPC does not tell some codes from the
// server apart from its own.
CallOutcome OutcomeOf(const absl::Status& status);

// A completion queue that is drained when it ends.
class GrpcQueue : public grpc::CompletionQueue {
 public:
  ~GrpcQueue() override;

  // Whether the one operation in progress has succeeded; nothing if it has not
  // ended by `deadline`.
  std::optional<bool> Await(Deadline deadline = kNever);
};

// The state of one call.
struct GrpcCall {
  // Once it has ended, with its retry delay.
  absl::Status Result() const;

  grpc::ClientContext context;
  grpc::Status status;
};

// Thread-safe.
class GrpcChannel {
 public:
  // FAILED_PRECONDITION in a child that was forked while gRPC was running. It
  // would share its parent's poller there, and lack its threads.
  static absl::Status CheckUsable();

  GrpcChannel(const Endpoint& endpoint, const Settings& settings);

  // Starts the method that takes `request`. It ends in `queue`, with the tag
  // `&call`.
  void Start(GrpcCall& call, const google::protobuf::Message& request,
             google::protobuf::Message& response, Deadline deadline,
             GrpcQueue& queue) const;

 private:
  friend class GrpcStream;

  void Prepare(grpc::ClientContext& context, Deadline deadline) const;

  const std::shared_ptr<grpc::Channel> channel_;
  const std::string authorization_;
};

// A blocking call whose messages are raw bytes, which spares the copies that a
// generated message would make of its `data`.
class GrpcStream {
 public:
  // The call ends at `deadline`, or if a step is still waiting at `patience`.
  GrpcStream(const GrpcChannel& channel, const char* method, Deadline deadline,
             Deadline patience = kNever);
  ~GrpcStream();

  bool Write(std::span<const grpc::Slice> message);
  // Writes a message of the fields in `head`, and of that field, which has the
  // first `bytes` of `block`. gRPC may let go of the block late and on any
  // thread. That is also why the caller's own memory is never given to it.
  bool WriteData(std::string head, int field, std::shared_ptr<StagingPool> pool,
                 StagingPool::Loan block, int64_t bytes);
  // For a method that takes one message.
  void WriteOnly(const google::protobuf::Message& request);
  void EndWrites();
  bool Read(grpc::ByteBuffer& message);
  // Also false if it cannot be parsed.
  bool Read(google::protobuf::Message& message);
  void Cancel() { state_.context.TryCancel(); }

  // No step may follow either of these. Finish skips the messages that are
  // left.
  absl::Status Finish();
  bool HasEnded(Deadline wait_until);

 private:
  bool AwaitStep();

  const Deadline patience_;
  GrpcQueue queue_;
  GrpcCall state_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  bool finishing_ = false;
  bool ended_ = false;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_GRPC_CHANNEL_H_
