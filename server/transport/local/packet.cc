#include "server/transport/local/packet.h"

#include <cstdint>

#include "google/protobuf/io/coded_stream.h"
#include "server/transport/field_tag.h"

namespace remul::server {

bool ParseRequest(std::string_view packet, v1::LocalRequest& request,
                  std::optional<std::string_view>& execute) {
  google::protobuf::io::CodedInputStream input(
      reinterpret_cast<const uint8_t*>(packet.data()),
      static_cast<int>(packet.size()));
  bool usual = true;
  while (usual && input.CurrentPosition() < std::ssize(packet)) {
    const uint32_t tag = input.ReadTag();
    uint64_t value = 0;
    usual = input.ReadVarint64(&value);
    if (tag == NumberTag(v1::LocalRequest::kIdFieldNumber)) {
      request.set_id(value);
    } else if (tag == NumberTag(v1::LocalRequest::kTimeoutUsFieldNumber)) {
      request.set_timeout_us(static_cast<int64_t>(value));
    } else if (tag == BytesTag(v1::LocalRequest::kExecuteFieldNumber) &&
               !execute && value <= packet.size() - input.CurrentPosition()) {
      execute = packet.substr(input.CurrentPosition(), value);
      input.Skip(static_cast<int>(value));
    } else {
      usual = false;
    }
  }
  if (usual) return true;
  execute.reset();
  return request.ParseFromArray(packet.data(), static_cast<int>(packet.size()));
}

}  // namespace remul::server
