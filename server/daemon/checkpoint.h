#ifndef REMUL_SERVER_DAEMON_CHECKPOINT_H_
#define REMUL_SERVER_DAEMON_CHECKPOINT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/disk/safetensors.h"

namespace remul::server {

struct Shard {
  std::string path;
  Safetensors file;
};

// Opens all the files of a model. `path` is a safetensors file, an index such
// as model.safetensors.index.json, or a folder. Of a folder it takes
// model.safetensors, or else the index, or else every safetensors file.
absl::StatusOr<std::vector<Shard>> OpenCheckpoint(const std::string& path);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_CHECKPOINT_H_
