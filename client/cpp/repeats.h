#ifndef REMUL_CLIENT_CPP_REPEATS_H_
#define REMUL_CLIENT_CPP_REPEATS_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "client/cpp/mutex.h"
#include "client/cpp/regions.h"
#include "client/cpp/request.h"
#include "client/cpp/staging.h"

namespace remul::internal {

// A serving loop makes the same few calls again and again with new values, and
// checking, building and serialising one costs several times as much as sending
// it. So the local lane keeps the requests that it has sent, by their signature
// and staging block. It holds on to no tensor, array or block. Thread-safe.
class Repeats {
 public:
  Repeats(SharedArrays& arrays, Staging& staging)
      : arrays_(arrays), staging_(staging) {}

  // For a request that has a signature and nothing else. If it is known, this
  // stages its inputs and makes it ready to send. Never waits.
  bool Recall(Request& request) ABSL_LOCKS_EXCLUDED(mutex_);
  // For a request that was not known, once it is ready to send. `bytes` is what
  // it needs of its block.
  void Remember(Request& request, int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Known;
  // The requests of one signature.
  struct Kind {
    int64_t bytes;
    absl::flat_hash_map<Staging::Block::Id, std::shared_ptr<const Known>>
        by_block;
  };
  using Kinds = absl::flat_hash_map<std::string, Kind>;

  // Gives `request` a block. Null unless the request is known with that one.
  std::shared_ptr<const Known> Find(Request& request)
      ABSL_LOCKS_EXCLUDED(mutex_);

  SharedArrays& arrays_;
  Staging& staging_;
  Mutex mutex_;
  Kinds kinds_ ABSL_GUARDED_BY(mutex_);
  int count_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_REPEATS_H_
