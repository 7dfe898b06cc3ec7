#ifndef REMUL_SERVER_TRANSPORT_FIELD_TAG_H_
#define REMUL_SERVER_TRANSPORT_FIELD_TAG_H_

#include <cstdint>

namespace remul::server {

// The tags of protobuf's encoding, for fields that are read or written in
// place.
constexpr uint32_t NumberTag(uint32_t field) { return field << 3; }
constexpr uint32_t BytesTag(uint32_t field) { return field << 3 | 2; }

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_FIELD_TAG_H_
