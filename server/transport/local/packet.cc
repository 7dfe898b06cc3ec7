#include "server/transport/local/packet.h"

#include <cstdint>
#include <utility>

#include "common/frame.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"

namespace remul::server {
namespace {

using Wire = google::protobuf::internal::WireFormatLite;

// Larger bundles save little, and keep the client waiting for their first.
constexpr size_t kBundleCalls = 16;
// Room for one's tag and length.
constexpr size_t kPrefixBytes = 4;
constexpr size_t kUsualBytes = 96;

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

Reply::Reply(const v1::LocalResponse& response, Budget::Reservation queued)
    : bytes_(response.SerializeAsString()) {
  queued_.push_back(std::move(queued));
}

bool Reply::Add(const v1::LocalResponse& response,
                Budget::Reservation& queued) {
  const size_t size = response.ByteSizeLong();
  if (kPrefixBytes + size > kMaxFrameBytes / kBundleCalls) return false;
  bytes_.reserve(kBundleCalls * kUsualBytes);
  queued_.reserve(kBundleCalls);
  const size_t before = bytes_.size();
  bytes_.resize(before + kPrefixBytes + size);
  auto* const begin = reinterpret_cast<uint8_t*>(bytes_.data());
  uint8_t* end =
      Wire::WriteTagToArray(v1::LocalResponse::kBundleFieldNumber,
                            Wire::WIRETYPE_LENGTH_DELIMITED, begin + before);
  end = Wire::WriteUInt32NoTagToArray(size, end);
  bytes_.resize(response.SerializeWithCachedSizesToArray(end) - begin);
  queued_.push_back(std::move(queued));
  return true;
}

bool Reply::full() const { return queued_.size() == kBundleCalls; }

}  // namespace remul::server
