#ifndef REMUL_SERVER_SERVICE_CALL_LOG_H_
#define REMUL_SERVER_SERVICE_CALL_LOG_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "server/service/call.h"
#include "server/service/tenant_table.h"

namespace remul::server {

// Numbers calls, and counts how they end. Thread-safe.
class CallLog {
 public:
  // Hears of each call as it ends, on any thread. It must not block.
  using Observer = std::function<void(const CallContext&, const absl::Status&,
                                      const TenantTable&)>;
  // By method, outcome and tenant: nothing that a caller can invent.
  using Counts = absl::flat_hash_map<
      std::tuple<absl::string_view, absl::StatusCode, Tenant>, uint64_t>;

  CallLog(const TenantTable& tenants, ConnectionTable& connections,
          Observer observer)
      : tenants_(tenants),
        connections_(connections),
        observer_(std::move(observer)) {}

  // For a call or a connection. Never 0.
  uint64_t NewId() { return ++last_id_; }

  uint64_t last_id() const { return last_id_; }

  // `method` is a literal.
  void Begin(const char* method, CallContext& context) {
    context.method = method;
    context.id = NewId();
  }
  void End(const CallContext& context, const absl::Status& status)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    if (observer_) observer_(context, status, tenants_);
    connections_.CountCall(context.caller, !status.ok());
    absl::MutexLock lock(&mutex_);
    ++counts_[{context.method, status.code(), context.caller.tenant}];
  }

  Counts Stats() const ABSL_LOCKS_EXCLUDED(mutex_) {
    absl::MutexLock lock(&mutex_);
    return counts_;
  }

 private:
  const TenantTable& tenants_;
  ConnectionTable& connections_;
  const Observer observer_;
  // Starts from the time, so that none recurs after a restart.
  std::atomic<uint64_t> last_id_ = absl::ToUnixMicros(absl::Now());
  mutable absl::Mutex mutex_;
  Counts counts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_CALL_LOG_H_
