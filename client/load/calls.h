#ifndef REMUL_CLIENT_LOAD_CALLS_H_
#define REMUL_CLIENT_LOAD_CALLS_H_

#include "absl/status/status.h"
#include "client/load/work.h"
#include "remul/client.h"

namespace remul::load {

// Is told how a call has ended. `report` is null unless it succeeded.
class Receiver {
 public:
  virtual ~Receiver() = default;
  virtual void Receive(const absl::Status& status,
                       const CallReport* report) = 0;

  template <typename Result>
  void operator()(const absl::StatusOr<Result>& result) {
    Receive(result.status(), result.ok() ? &result->report : nullptr);
  }
};

// One connection's arrays for one kind of call. A call in flight has a slot,
// with two inputs to alternate between and a result. A call that is to be
// checked writes to a sample's result instead, which is then left alone.
class Calls {
 public:
  struct Counts {
    int slots;
    int samples;
  };

  // `work` must outlive it.
  Calls(const Work& work, Counts counts) : work_(work), counts_(counts) {}
  virtual ~Calls() = default;

  const Work& work() const { return work_; }
  const Counts& counts() const { return counts_; }

  // Makes a call, and with `wait` returns only after `receiver` has been told.
  // `input` is below twice the number of slots, and all inputs differ. The
  // slots' results come first, and then the samples'.
  virtual void Call(const Client& client, int input, int result,
                    absl::Duration timeout, bool wait, Receiver& receiver) = 0;
  // Not OK unless `result` is right for `input`.
  virtual absl::Status Check(const Client& client, int input, int result,
                             absl::Duration timeout) = 0;

 private:
  const Work& work_;
  const Counts counts_;
};

}  // namespace remul::load

#endif  // REMUL_CLIENT_LOAD_CALLS_H_
