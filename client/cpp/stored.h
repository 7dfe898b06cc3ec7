#ifndef REMUL_CLIENT_CPP_STORED_H_
#define REMUL_CLIENT_CPP_STORED_H_

// What lies behind a RemoteTensor.

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "client/cpp/deadline.h"
#include "client/cpp/mutex.h"
#include "client/cpp/serial.h"
#include "client/cpp/view_steps.h"
#include "remul/geometry.h"
#include "remul/remote_tensor.h"
#include "remul/v1/tensor.pb.h"

namespace remul::internal {

class Session;

// A whole tensor on the server: a name that is followed, or a handle, which is
// freed with this object. Thread-safe.
class Stored {
 public:
  struct Version {
    Geometry whole;
    uint64_t generation;
    int device;
  };

  // Follows the name of `info`, unless that has a handle.
  static absl::StatusOr<std::shared_ptr<Stored>> Create(
      Session& session, const v1::TensorInfo& info);
  // The same, where the caller knows its type and shape.
  static std::shared_ptr<Stored> Create(Session& session,
                                        const v1::TensorInfo& info,
                                        Geometry whole);
  // Asks the server about `name`. With `hold`, the result has a handle.
  static absl::StatusOr<std::shared_ptr<Stored>> Find(Session& session,
                                                      const std::string& name,
                                                      bool hold,
                                                      Deadline deadline);

  Stored(std::shared_ptr<Session> session, std::string handle, std::string name,
         bool preloaded, Version version);
  ~Stored();

  Session& session() const { return *session_; }
  bool follows() const { return handle_.empty(); }
  const std::string& name() const { return name_; }
  // It is the same on each daemon that has preloaded its name.
  bool preloaded() const { return preloaded_; }
  // Sets the handle or the name.
  void Identify(v1::StoredTensor& key) const;

  // Stands for this tensor as long as it is taken to have one type and shape.
  int64_t serial() const { return serial_; }
  // As last seen.
  Version version() const ABSL_LOCKS_EXCLUDED(mutex_);
  void set_version(Version version) ABSL_LOCKS_EXCLUDED(mutex_);
  void set_generation(uint64_t generation) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  const std::shared_ptr<Session> session_;
  const std::string handle_;
  const std::string name_;
  const bool preloaded_;
  std::atomic<int64_t> serial_ = NextSerial();
  mutable Mutex mutex_;
  Version version_ ABSL_GUARDED_BY(mutex_);
};

// A stored tensor and the steps from it to a view.
class StoredView {
 public:
  static RemoteTensor Wrap(std::shared_ptr<Stored> stored,
                           ViewSteps steps = {}) {
    return RemoteTensor(
        std::make_shared<StoredView>(std::move(stored), std::move(steps)));
  }
  static const StoredView& Of(const RemoteTensor& tensor) {
    return *tensor.view_;
  }

  StoredView(std::shared_ptr<Stored> stored, ViewSteps steps)
      : stored_(std::move(stored)), steps_(std::move(steps)) {}

  Stored& stored() const { return *stored_; }
  const ViewSteps& steps() const { return steps_; }
  // The same steps from another tensor.
  RemoteTensor Over(std::shared_ptr<Stored> stored) const {
    return Wrap(std::move(stored), steps_);
  }
  // With one more step.
  RemoteTensor Then(ViewSteps::Step step) const {
    return Wrap(stored_, steps_.Then(std::move(step)));
  }

 private:
  const std::shared_ptr<Stored> stored_;
  const ViewSteps steps_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_STORED_H_
