#include "server/transport/grpc/data_message.h"

#include <vector>

#include "google/protobuf/io/coded_stream.h"
#include "server/transport/field_tag.h"

namespace remul::server {

grpc::ByteBuffer DataMessage(int field, std::span<const HostMemory> parts,
                             const std::shared_ptr<void>& in_use) {
  using google::protobuf::io::CodedOutputStream;
  struct Owner {
    std::shared_ptr<void> in_use;
    std::shared_ptr<std::byte> data;
  };
  std::vector<grpc::Slice> slices(1);
  int64_t bytes = 0;
  for (const auto& [data, size] : parts) {
    slices.emplace_back(
        data.get(), static_cast<size_t>(size),
        [](void* owner) { delete static_cast<Owner*>(owner); },
        new Owner{in_use, data});
    bytes += size;
  }
  uint8_t header[16];
  uint8_t* end = CodedOutputStream::WriteTagToArray(BytesTag(field), header);
  end = CodedOutputStream::WriteVarint64ToArray(bytes, end);
  slices[0] = {header, static_cast<size_t>(end - header)};
  return {slices.data(), slices.size()};
}

}  // namespace remul::server
