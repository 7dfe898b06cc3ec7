#ifndef REMUL_CLIENT_CPP_RESULTS_H_
#define REMUL_CLIENT_CPP_RESULTS_H_

// What the sources of the public classes share.

#include <atomic>
#include <cstdio>
#include <memory>
#include <type_traits>
#include <utility>

#include "client/cpp/cluster/cluster.h"
#include "client/cpp/request/ops.h"
#include "common/status_macros.h"
#include "remul/client.h"

namespace remul::internal {

inline RemoteTensor Wrap(std::shared_ptr<TensorRef> tensor,
                         ViewSteps steps = {}) {
  return RemoteTensor(std::make_shared<StoredView>(
      StoredView{std::move(tensor), std::move(steps)}));
}

// Hands out, in order, the outputs of a request that has succeeded.
struct Results {
  void Take(OutputResult& result) {
    Request::Output& output = request.outputs()[next++];
    const v1::OutputResult& answer = request.ResultOf(output);
    if (output.may_overflow) result.warning = WarningOf(output);
    static constinit std::atomic<bool> warned = false;
    if (!result.warning.empty() && !warned.exchange(true))
      std::fprintf(stderr, "remul: %s\n", result.warning.c_str());
    if (output.array) result.array = *std::move(output.array);
    result.algorithm = answer.algorithm();
    if (!output.keep) return;
    // Layouts count a tensor's elements in row-major order, whatever its axes.
    result.kept = Wrap(std::make_shared<TensorRef>(
        session.shared_from_this(), answer.stored(),
        Geometry(output.geometry.dtype(), output.shape)));
  }
  OutputResult Take() {
    OutputResult result;
    Take(result);
    return result;
  }

  Session& session;
  Request& request;
  int next = 0;
};

// Runs a call that is not worth preparing. `encode(request)` fills each
// attempt, and `decode(results)` gives the result of the one that succeeds.
template <typename Result, typename Encoder, typename Decoder>
absl::StatusOr<Result> RunCall(Cluster& cluster, Deadline deadline,
                               const Encoder& encode, const Decoder& decode) {
  struct FunctionCall final : PendingCall {
    FunctionCall(Deadline deadline, const Encoder& encode,
                 const Decoder& decode)
        : PendingCall(deadline), encode(encode), decode(decode) {}
    absl::Status Encode(Request& request) const override {
      return encode(request);
    }
    void Decode(Session& session, Request& request) override {
      result = decode(Results{session, request});
    }

    const Encoder& encode;
    const Decoder& decode;
    absl::StatusOr<Result> result;
  } call(deadline, encode, decode);
  REMUL_RETURN_IF_ERROR(cluster.Run(call));
  return std::move(call.result);
}

// Hands the `result` of `Kind`, a SubmittedCall, to a callback or a promise.
template <typename Kind, typename Receiver>
class Delivered final : public Kind {
 public:
  template <typename... Arguments>
  explicit Delivered(Receiver&& receiver, Arguments&&... arguments)
      : Kind(std::forward<Arguments>(arguments)...),
        receiver_(std::move(receiver)) {}

 private:
  void Finish(absl::Status status) override {
    status.ok() ? Deliver(std::move(this->result)) : Deliver(std::move(status));
  }
  template <typename Result>
  void Deliver(Result&& value) {
    if constexpr (std::is_invocable_v<Receiver, Result>) {
      receiver_(std::forward<Result>(value));
    } else {
      receiver_.set_value(std::forward<Result>(value));
    }
  }

  Receiver receiver_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_RESULTS_H_
