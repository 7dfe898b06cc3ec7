#ifndef REMUL_CLIENT_CPP_TRANSPORT_LOCAL_REGIONS_H_
#define REMUL_CLIENT_CPP_TRANSPORT_LOCAL_REGIONS_H_

// Memory that the client shares with the server.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/base/deadline.h"
#include "client/cpp/base/process.h"
#include "client/cpp/base/threads.h"
#include "client/cpp/transport/local/connection.h"
#include "common/mapping.h"
#include "remul/array.h"

namespace remul::internal {

// A mapped memfd. The server lets go of it when this object ends. Thread-safe.
class Region {
 public:
  // Refuses at once what the server's limit rules out.
  static absl::StatusOr<std::unique_ptr<Region>> Create(
      const LocalConnection& connection, int64_t bytes);

  Region(UniqueFd fd, Mapping pages)
      : fd_(std::move(fd)), pages_(std::move(pages)), range_(data(), size()) {}
  ~Region();

  std::byte* data() const { return pages_.data(); }
  int64_t size() const { return pages_.size(); }
  int64_t serial() const { return serial_; }

  // Its handle on `connection`, where it is registered if need be.
  absl::StatusOr<std::string> Handle(
      const std::shared_ptr<LocalConnection>& connection, Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Saves a descriptor. The region can then be registered no more.
  void CloseFile() { fd_ = {}; }

 private:
  UniqueFd fd_;
  const Mapping pages_;
  const SharedRange range_;
  const int64_t serial_ = NextSerial();
  Mutex mutex_;
  std::weak_ptr<LocalConnection> connection_ ABSL_GUARDED_BY(mutex_);
  std::string handle_ ABSL_GUARDED_BY(mutex_);
};

// The arrays from Empty(), by address. They outlast connections. Thread-safe.
class SharedArrays : public std::enable_shared_from_this<SharedArrays> {
 public:
  // An array of `geometry` that owns `region`.
  Array Adopt(std::unique_ptr<Region> region, const Geometry& geometry)
      ABSL_LOCKS_EXCLUDED(mutex_);

  bool empty() const { return empty_; }
  // The region that holds all the `bytes` from `data`, or null. It lives as
  // long as the array does.
  Region* Find(const std::byte* data, int64_t bytes)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  const Process process_;
  std::atomic<bool> empty_ = true;
  Mutex mutex_;
  std::map<uintptr_t, std::unique_ptr<Region>> by_end_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_LOCAL_REGIONS_H_
