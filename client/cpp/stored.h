#ifndef REMUL_CLIENT_CPP_STORED_H_
#define REMUL_CLIENT_CPP_STORED_H_

// What lies behind a RemoteTensor.

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/deadline.h"
#include "client/cpp/mutex.h"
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
  // Asks the server about `name`. With `hold`, the result has a handle.
  static absl::StatusOr<std::shared_ptr<Stored>> Find(Session& session,
                                                      const std::string& name,
                                                      bool hold,
                                                      Deadline deadline);

  Stored(std::shared_ptr<Session> session, std::string handle, std::string name,
         Version version);
  ~Stored();

  Session& session() const { return *session_; }
  bool follows() const { return handle_.empty(); }
  const std::string& name() const { return name_; }
  // Sets the handle or the name.
  void Identify(v1::StoredTensor& key) const;

  // As last seen.
  Version version() const ABSL_LOCKS_EXCLUDED(mutex_);
  void set_version(Version version) ABSL_LOCKS_EXCLUDED(mutex_);
  void set_generation(uint64_t generation) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  const std::shared_ptr<Session> session_;
  const std::string handle_;
  const std::string name_;
  mutable Mutex mutex_;
  Version version_ ABSL_GUARDED_BY(mutex_);
};

// A stored tensor and the steps from it to a view. The steps are kept, not
// their result, because a name may come to hold another shape.
class StoredView {
 public:
  struct Step {
    bool transpose = false;
    // Otherwise a slice.
    int axis = 0;
    Bound begin;
    Bound end;
    int64_t step = 1;
  };

  static RemoteTensor Wrap(std::shared_ptr<Stored> stored,
                           std::vector<Step> steps = {}) {
    return RemoteTensor(
        std::make_shared<StoredView>(std::move(stored), std::move(steps)));
  }
  static const StoredView& Of(const RemoteTensor& tensor) {
    return *tensor.view_;
  }

  StoredView(std::shared_ptr<Stored> stored, std::vector<Step> steps)
      : stored_(std::move(stored)), steps_(std::move(steps)) {}

  Stored& stored() const { return *stored_; }
  // The same steps from another tensor.
  RemoteTensor Over(std::shared_ptr<Stored> stored) const {
    return Wrap(std::move(stored), steps_);
  }
  // With one more step.
  RemoteTensor Then(const Step& step) const;
  // Takes the steps from a tensor of the geometry `whole`.
  Geometry Apply(Geometry whole) const;

 private:
  const std::shared_ptr<Stored> stored_;
  const std::vector<Step> steps_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_STORED_H_
