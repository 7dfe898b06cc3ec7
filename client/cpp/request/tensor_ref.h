#ifndef REMUL_CLIENT_CPP_REQUEST_TENSOR_REF_H_
#define REMUL_CLIENT_CPP_REQUEST_TENSOR_REF_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "client/cpp/base/process.h"
#include "client/cpp/base/threads.h"
#include "client/cpp/base/view_steps.h"
#include "remul/geometry.h"
#include "remul/v1/tensor.pb.h"

namespace remul::internal {

// The way to the daemon that has a tensor.
class TensorOwner {
 public:
  virtual ~TensorOwner() = default;
  // Frees an unnamed tensor. Never blocks.
  virtual void Release(const std::string& handle) = 0;
};

// Refers to a whole tensor on a server: by a name, which is followed, or by a
// handle, which is freed with this object. Thread-safe.
class TensorRef {
 public:
  struct Version {
    Geometry whole;
    uint64_t generation;
    int device;
  };

  // `whole` has the type and the elements of `info`, perhaps with other axes.
  TensorRef(std::shared_ptr<TensorOwner> owner, const v1::TensorInfo& info,
            Geometry whole)
      : owner_(std::move(owner)),
        handle_(info.handle()),
        name_(info.name()),
        preloaded_(info.preloaded() && follows()),
        generation_(info.generation()),
        version_{std::move(whole), info.generation(),
                 info.devices().empty() ? 0 : info.devices(0)} {}
  ~TensorRef() {
    if (!follows()) owner_->Release(handle_);
  }

  TensorOwner& owner() const { return *owner_; }
  bool follows() const { return handle_.empty(); }
  const std::string& name() const { return name_; }
  // It is the same on each daemon that has preloaded its name.
  bool preloaded() const { return preloaded_; }
  void Identify(v1::StoredTensor& key) const {
    follows() ? key.set_name(name_) : key.set_handle(handle_);
  }

  // Stands for this tensor as long as it is taken to have one type and shape.
  int64_t serial() const { return serial_; }
  // As last seen.
  Version version() const ABSL_NO_THREAD_SAFETY_ANALYSIS {
    std::unique_lock<std::mutex> lock(mutex_, std::defer_lock);
    if (!process_.forked()) lock.lock();
    return {version_.whole, generation_, version_.device};
  }
  void set_version(Version version) ABSL_LOCKS_EXCLUDED(mutex_) {
    generation_ = version.generation;
    if (process_.forked()) return;
    const Lock lock(mutex_);
    if (version.whole != version_.whole) serial_ = NextSerial();
    version_ = std::move(version);
  }
  void set_generation(uint64_t generation) { generation_ = generation; }

 private:
  const std::shared_ptr<TensorOwner> owner_;
  const std::string handle_;
  const std::string name_;
  const bool preloaded_;
  std::atomic<int64_t> serial_ = NextSerial();
  std::atomic<uint64_t> generation_;
  // A child may find `mutex_` held for good, so there `version_` stays as it
  // is.
  const Process process_;
  mutable Mutex mutex_;
  Version version_ ABSL_GUARDED_BY(mutex_);
};

// A stored tensor and the steps from it to a view.
struct StoredView {
  std::shared_ptr<TensorRef> tensor;
  ViewSteps steps;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_REQUEST_TENSOR_REF_H_
