#include "server/disk/checksum.h"

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

namespace remul::server {

int64_t Checksum::Of(std::string_view bytes) {
  return static_cast<int64_t>(XXH3_64bits(bytes.data(), bytes.size()));
}

Checksum::Checksum() : state_(new XXH3_state_t()) {
  XXH3_64bits_reset(state_.get());
}

void Checksum::Add(std::string_view bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

int64_t Checksum::Finish() {
  const XXH64_hash_t hash = XXH3_64bits_digest(state_.get());
  XXH3_64bits_reset(state_.get());
  return static_cast<int64_t>(hash);
}

void Checksum::Free::operator()(XXH3_state_s* state) const { delete state; }

}  // namespace remul::server
