#ifndef REMUL_CLIENT_CPP_REQUEST_REFERENCES_H_
#define REMUL_CLIENT_CPP_REQUEST_REFERENCES_H_

// Plain references to what a server stores. They are thread-safe.

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "client/cpp/base/process.h"
#include "client/cpp/base/threads.h"
#include "client/cpp/base/view_steps.h"
#include "remul/geometry.h"
#include "remul/index_info.h"
#include "remul/program_info.h"
#include "remul/v1/tensor.pb.h"

namespace remul::internal {

// The way to the daemon that stores something.
class Owner {
 public:
  virtual ~Owner() = default;
  // Frees an unnamed tensor. Never blocks.
  virtual void Release(const std::string& handle) = 0;
};

// Refers by a name, which is followed, or by a handle, which is freed with this
// object.
class StoredRef {
 public:
  Owner& owner() const { return *owner_; }
  bool follows() const { return handle_.empty(); }
  const std::string& name() const { return name_; }
  // It is the same on each daemon that has preloaded its name.
  bool preloaded() const { return preloaded_; }
  void Identify(v1::StoredTensor& key) const {
    follows() ? key.set_name(name_) : key.set_handle(handle_);
  }

  // As last seen.
  uint64_t generation() const { return generation_; }
  void set_generation(uint64_t generation) { generation_ = generation; }

 protected:
  StoredRef(std::shared_ptr<Owner> owner, std::string handle, std::string name,
            bool preloaded, uint64_t generation)
      : owner_(std::move(owner)),
        handle_(std::move(handle)),
        name_(std::move(name)),
        preloaded_(preloaded && follows()),
        generation_(generation) {}
  ~StoredRef() {
    if (!follows()) owner_->Release(handle_);
  }

  // Guards what a subclass has last seen. A forked child may find the mutex
  // held for good, so it gets no lock, and may only read.
  std::unique_lock<std::mutex> LockUnlessForked() const {
    using Guard = std::unique_lock<std::mutex>;
    return process_.forked() ? Guard() : Guard(mutex_);
  }

 private:
  const std::shared_ptr<Owner> owner_;
  const std::string handle_;
  const std::string name_;
  const bool preloaded_;
  std::atomic<uint64_t> generation_;
  const Process process_;
  mutable Mutex mutex_;
};

// A whole tensor.
class TensorRef : public StoredRef {
 public:
  struct Version {
    Geometry whole;
    uint64_t generation;
    int device;
  };

  // `whole` has the type and the elements of `info`, perhaps with other axes.
  TensorRef(std::shared_ptr<Owner> owner, const v1::TensorInfo& info,
            Geometry whole)
      : StoredRef(std::move(owner), info.handle(), info.name(),
                  info.preloaded(), info.generation()),
        whole_(std::move(whole)),
        device_(info.devices().empty() ? 0 : info.devices(0)) {}

  // Stands for this tensor as long as it is taken to have one type and shape.
  int64_t serial() const { return serial_; }
  // As last seen.
  Version version() const {
    const auto lock = LockUnlessForked();
    return {whole_, generation(), device_};
  }
  void set_version(Version version) {
    set_generation(version.generation);
    if (const auto lock = LockUnlessForked()) {
      if (version.whole != whole_) serial_ = NextSerial();
      whole_ = std::move(version.whole);
      device_ = version.device;
    }
  }

 private:
  std::atomic<int64_t> serial_ = NextSerial();
  Geometry whole_;
  int device_;
};

// A stored tensor and the steps from it to a view.
struct StoredView {
  std::shared_ptr<TensorRef> tensor;
  ViewSteps steps;
};

class ProgramRef : public StoredRef {
 public:
  using Info = std::shared_ptr<const ProgramInfo>;

  ProgramRef(std::shared_ptr<Owner> owner, std::string name,
             uint64_t generation, Info info)
      : StoredRef(std::move(owner), "", std::move(name), /*preloaded=*/false,
                  generation),
        info_(std::move(info)) {}

  // Stands for its name.
  int64_t serial() const { return serial_; }
  // As last seen.
  Info info() const {
    const auto lock = LockUnlessForked();
    return info_;
  }
  void set_info(Info info) {
    if (const auto lock = LockUnlessForked()) info_ = std::move(info);
  }

 private:
  const int64_t serial_ = NextSerial();
  Info info_;
};

class IndexRef : public StoredRef {
 public:
  IndexRef(std::shared_ptr<Owner> owner, std::string name,
           const IndexInfo& info)
      : StoredRef(std::move(owner), "", std::move(name), /*preloaded=*/false,
                  info.generation),
        info_(info) {}

  // As last seen.
  IndexInfo info() const {
    const auto lock = LockUnlessForked();
    return info_;
  }
  void set_info(const IndexInfo& info) {
    if (const auto lock = LockUnlessForked()) info_ = info;
  }

 private:
  IndexInfo info_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_REQUEST_REFERENCES_H_
