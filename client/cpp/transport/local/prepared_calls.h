#ifndef REMUL_CLIENT_CPP_TRANSPORT_LOCAL_PREPARED_CALLS_H_
#define REMUL_CLIENT_CPP_TRANSPORT_LOCAL_PREPARED_CALLS_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "client/cpp/base/threads.h"
#include "client/cpp/request/request.h"
#include "client/cpp/transport/staging_pool.h"

namespace remul::internal {

// A serving loop makes the same few calls again and again with new values, and
// checking, building and serialising one costs several times as much as sending
// it. A prepared call is the outcome of that work. This cache keeps them by
// signature, within a bound in bytes. It holds on to no tensor, array or block.
// Thread-safe.
class PreparedCalls {
 public:
  // For a request that has a signature and nothing else. If its call has been
  // prepared, this stages its inputs in a `block` of `staging`, and makes it
  // ready to send. Never waits.
  bool Use(Request& request, StagingPool& staging, StagingPool::Loan& block)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // For any other request, once it is ready to send. It uses `staged_bytes` of
  // `block`, where `staged_at` has each input's offset, or -1.
  void Add(Request& request, const StagingPool::Block* block,
           int64_t staged_bytes, std::span<const int64_t> staged_at)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct PreparedCall;
  using Calls = absl::flat_hash_map<std::string, std::shared_ptr<PreparedCall>>;

  Mutex mutex_;
  Calls calls_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_LOCAL_PREPARED_CALLS_H_
