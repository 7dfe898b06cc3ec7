#ifndef REMUL_SERVER_CORE_LIMITS_H_
#define REMUL_SERVER_CORE_LIMITS_H_

#include <chrono>
#include <cstdint>

#include "common/layout.h"

namespace remul::server {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

// The smallest --workspace, and what deterministic products always have.
inline constexpr int64_t kLeastWorkspaceBytes = 4 * kMiB;

// The express track's scratch, on all but small devices.
inline constexpr int64_t kMostExpressScratch = 16 * kMiB;

// How many calls a connection may have in flight.
inline constexpr int kCallsPerConnection = 1024;
// How many connections that have yet to make a call each lane keeps.
inline constexpr size_t kMostUnauthenticated = 1024;

// What a server refuses to exceed. docs/operations.md lists these.
struct Limits {
  // For each device. 0 is the device's own default.
  int64_t device_bytes = 0;
  // 0 is half of the host's memory.
  int64_t pinned_bytes = 0;
  int64_t queued_bytes = kGiB;
  // The requests that one tenant has admitted to one device, and their
  // estimated time.
  int queue_depth = 16384;
  std::chrono::milliseconds queue_time = std::chrono::minutes(10);
  int64_t message_bytes = 16 * kMiB;
  int rank = kMaxRank;
  int ops = 100000;
  int tensors = 1000000;
  int regions = 16384;
  int leases = 16384;
  int connections = 4096;
  int name_bytes = 256;
  // A request's estimated device time.
  std::chrono::milliseconds work = std::chrono::hours(1);
  std::chrono::milliseconds lease_grace = std::chrono::seconds(10);
  std::chrono::milliseconds upload_idle = std::chrono::seconds(60);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_LIMITS_H_
