#include "server/transport/local/packet.h"

#include <cstdint>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"

namespace remul::server {
namespace {

using Wire = google::protobuf::internal::WireFormatLite;

}  // namespace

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
    if (tag == Wire::MakeTag(v1::LocalRequest::kIdFieldNumber,
                             Wire::WIRETYPE_VARINT)) {
      request.set_id(value);
    } else if (tag == Wire::MakeTag(v1::LocalRequest::kTimeoutUsFieldNumber,
                                    Wire::WIRETYPE_VARINT)) {
      request.set_timeout_us(static_cast<int64_t>(value));
    } else if (tag == Wire::MakeTag(v1::LocalRequest::kExecuteFieldNumber,
                                    Wire::WIRETYPE_LENGTH_DELIMITED) &&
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
