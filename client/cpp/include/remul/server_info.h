#ifndef REMUL_SERVER_INFO_H_
#define REMUL_SERVER_INFO_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "remul/dtype.h"

namespace remul {

// A server's description. The fields are those of GetServerInfoResponse in
// proto/remul/v1/gemm_service.proto, which explains them.
struct ServerInfo {
  struct GemmTypes {
    DType a;
    DType b;
    DType d;
    bool widened = false;
  };
  struct Device {
    // "cpu" or "cuda".
    std::string kind;
    std::string name;
    std::string library;
    int64_t memory_bytes = 0;
    int64_t used_bytes = 0;
    // Those whose types this client knows.
    std::vector<GemmTypes> gemm_types;
    int64_t plans_tuned = 0;
    int64_t plans_waiting = 0;
    int64_t tensor_bytes = 0;
    std::optional<int64_t> quota_bytes;
  };
  struct Limits {
    int64_t max_message_bytes = 0;
    int max_rank = 0;
    int max_ops = 0;
    int max_name_bytes = 0;
    int64_t max_work_ms = 0;
    int64_t lease_grace_ms = 0;
    int64_t upload_idle_ms = 0;
    int64_t max_pinned_bytes = 0;
    int64_t max_queued_bytes = 0;
    int max_top_k = 0;
    int64_t max_tensors = 0;
    int64_t max_regions = 0;
    int64_t max_leases = 0;
    int64_t max_connections = 0;
    int max_program_nodes = 0;
    int64_t max_program_rows = 0;
    int64_t max_sequence_rows = 0;
  };

  std::string version;
  // New at each start of the server.
  std::string instance;
  std::string socket_path;
  std::vector<Device> devices;
  Limits limits;
  std::vector<std::string> features;
  int64_t pinned_bytes = 0;
  int64_t queued_bytes = 0;
  // The caller's. Empty on a server without tokens.
  std::string tenant;
};

}  // namespace remul

#endif  // REMUL_SERVER_INFO_H_
