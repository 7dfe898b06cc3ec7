#include "server/disk/safetensors.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "nlohmann/json.hpp"
#include "server/core/field.h"

namespace remul::server {
namespace {

using Json = nlohmann::json;

constexpr std::pair<const char*, DType> kTypes[] = {
    {"F32", DType::kF32},        {"F64", DType::kF64},
    {"F16", DType::kF16},        {"BF16", DType::kBF16},
    {"C64", DType::kC64},        {"I8", DType::kI8},
    {"I32", DType::kI32},        {"I64", DType::kI64},
    {"F8_E4M3", DType::kF8E4M3}, {"F8_E5M2", DType::kF8E5M2}};

absl::Status Damaged(absl::string_view why) {
  return absl::DataLossError(
      absl::StrCat("it is damaged, or not a safetensors file: ", why));
}

// Nothing unless the field is a list of sizes.
std::optional<Dims> Sizes(const Json& entry, const char* field) {
  if (!entry.contains(field) || !entry[field].is_array()) return std::nullopt;
  Dims sizes;
  for (const Json& size : entry[field]) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() >> 60 != 0)
      return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<Safetensors::Entry> ReadEntry(const std::string& name,
                                             const Json& json,
                                             int64_t data_start) {
  const std::optional<Dims> shape = Sizes(json, "shape");
  const std::optional<Dims> offsets = Sizes(json, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 ||
      (*offsets)[0] > (*offsets)[1] || !json.contains("dtype") ||
      !json["dtype"].is_string())
    return Damaged(Quoted(name) +
                   " lacks a proper dtype, shape or data_offsets");
  Safetensors::Entry entry{name, json["dtype"].get<std::string>(), std::nullopt,
                           data_start + (*offsets)[0],
                           data_start + (*offsets)[1]};
  for (const auto& [type, dtype] : kTypes) {
    if (entry.type != type) continue;
    REMUL_ASSIGN_OR_RETURN(
        entry.layout, In(Quoted(name).c_str(), Layout::Create(dtype, *shape)));
    if (entry.layout->bytes() != entry.end - entry.begin)
      return Damaged(absl::StrFormat("%s is %s but has %d bytes", Quoted(name),
                                     entry.layout->ToString(),
                                     entry.end - entry.begin));
  }
  return entry;
}

}  // namespace

absl::StatusOr<Safetensors> Safetensors::Open(const std::string& path) {
  Safetensors file{
      UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK))};
  struct stat status {};
  if (!file.fd.valid() || fstat(file.fd.get(), &status) != 0)
    return absl::ErrnoToStatus(errno, "cannot read it");
  if (!S_ISREG(status.st_mode))
    return absl::InvalidArgumentError("it is not a file");

  uint64_t header_bytes = 0;
  std::string text(sizeof(header_bytes), 0);
  REMUL_RETURN_IF_ERROR(file.Read(0, text));
  std::memcpy(&header_bytes, text.data(), text.size());
  if (header_bytes >
      std::min(kMostHeaderBytes, status.st_size - sizeof(header_bytes)))
    return Damaged(absl::StrFormat("its header claims %d bytes of its %d",
                                   header_bytes, status.st_size));
  text.resize(header_bytes);
  REMUL_RETURN_IF_ERROR(file.Read(sizeof(header_bytes), text));
  REMUL_ASSIGN_OR_RETURN(file.entries, ParseHeader(text, status.st_size));
  return file;
}

absl::StatusOr<std::vector<Safetensors::Entry>> Safetensors::ParseHeader(
    std::string_view json, int64_t file_bytes) {
  const Json header = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return Damaged("its header is not a JSON object");

  std::vector<Entry> entries;
  auto next = static_cast<int64_t>(sizeof(uint64_t) + json.size());
  for (const auto& [name, fields] : header.items()) {
    if (name == "__metadata__") continue;
    REMUL_ASSIGN_OR_RETURN(entries.emplace_back(),
                           ReadEntry(name, fields, next));
  }
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::pair(a.begin, a.end) < std::pair(b.begin, b.end);
  });
  for (const Entry& entry : entries) {
    if (entry.begin != next)
      return Damaged(Quoted(entry.name) +
                     " does not start where the tensor before it ends");
    next = entry.end;
  }
  if (next != file_bytes)
    return Damaged(absl::StrFormat(
        "it has %d bytes but its header describes %d", file_bytes, next));
  return entries;
}

std::string Safetensors::FormatHeader(
    std::span<const std::pair<std::string, Layout>> tensors) {
  Json header = Json::object();
  int64_t offset = 0;
  for (const auto& [name, layout] : tensors) {
    const bool pairs = layout.dtype() == DType::kC128;
    std::vector<int64_t> shape(layout.shape().begin(), layout.shape().end());
    if (pairs) shape.push_back(2);
    Json& fields = header[name];
    for (const auto& [type, dtype] : kTypes) {
      if (dtype == (pairs ? DType::kF64 : layout.dtype()))
        fields["dtype"] = type;
    }
    fields["shape"] = shape;
    fields["data_offsets"] = {offset, offset + layout.bytes()};
    offset += layout.bytes();
  }
  std::string json = header.dump();
  const uint64_t size = RoundUp(std::ssize(json), sizeof(size));
  json.resize(size, ' ');
  return json.insert(0, reinterpret_cast<const char*>(&size), sizeof(size));
}

absl::Status Safetensors::Read(int64_t offset, std::string& bytes) const {
  for (int64_t done = 0; done < std::ssize(bytes);) {
    const ssize_t count =
        pread(fd.get(), &bytes[done], bytes.size() - done, offset + done);
    if (count == 0) return Damaged("it ends too early");
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read it");
    done += count;
  }
  return absl::OkStatus();
}

}  // namespace remul::server
