#include "server/service/decoder.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "google/protobuf/unknown_field_set.h"
#include "server/core/field.h"

namespace remul::server {
namespace {

absl::StatusOr<Layout> DecodeLayout(const v1::Layout& message) {
  REMUL_RETURN_IF_ERROR(CheckKnown(message));
  return FromWire(message);
}

absl::StatusOr<Layout> RequiredLayout(const v1::Tensor& message) {
  if (!message.has_layout())
    return absl::InvalidArgumentError(
        "layout is missing; give the type and the shape");
  return In("layout", DecodeLayout(message.layout()));
}

int64_t BytesSpanned(const Layout& layout) {
  return layout.end() * SizeOf(layout.dtype());
}

absl::StatusOr<View> ViewOf(const v1::Tensor& message,
                            std::shared_ptr<StoredTensor> tensor) {
  const Layout& whole = tensor->layout();
  if (!message.has_layout()) return View{whole, {.tensor = std::move(tensor)}};
  REMUL_ASSIGN_OR_RETURN(Layout layout, RequiredLayout(message));
  if (layout.dtype() != whole.dtype() || layout.end() > whole.elements()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "layout is %s, which does not lie within its source, %s",
        layout.ToString(), whole.ToString()));
  }
  return View{std::move(layout), {.tensor = std::move(tensor)}};
}

}  // namespace

absl::Status CheckKnown(const google::protobuf::Message& message) {
  const auto& unknown = message.GetReflection()->GetUnknownFields(message);
  if (unknown.empty()) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrFormat("%d is not a field of %s that this server knows; upgrade "
                      "the server, or leave the option out",
                      unknown.field(0).number(), message.GetTypeName()));
}

absl::StatusOr<Layout> DecodeShape(const v1::Layout& message) {
  if (!message.strides().empty() || message.offset() != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("strides has %d entries and offset is %d; give only a "
                        "type and a shape here",
                        message.strides_size(), message.offset()));
  }
  return DecodeLayout(message);
}

absl::Status CheckRank(const v1::Layout& message, const Limits& limits) {
  // More than kMaxRank is no layout at all.
  if (message.shape_size() <= limits.rank || message.shape_size() > kMaxRank)
    return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "layout.shape has %d axes but the limit is %d (--max-rank); join some",
      message.shape_size(), limits.rank));
}

CallerArrays& Decoder::arrays() const {
  // It refuses every index, and so never changes.
  static auto* const kNone = new CallerArrays;
  return has_arrays() ? *arrays_ : *kNone;
}

absl::StatusOr<NameEntry> Decoder::Resolve(const v1::StoredTensor& message) {
  REMUL_RETURN_IF_ERROR(CheckKnown(message));
  NameEntry found;
  if (message.has_name()) {
    REMUL_ASSIGN_OR_RETURN(found,
                           ResolveName(message.name(), message.if_generation(),
                                       NameKind::kTensor));
  } else if (!message.has_handle()) {
    return absl::InvalidArgumentError(
        "key is missing; give a handle or a name");
  } else if (message.if_generation() != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("if_generation is %d, but only names have generations",
                        message.if_generation()));
  } else {
    REMUL_ASSIGN_OR_RETURN(found.tensor,
                           store_.leases.Find<std::shared_ptr<StoredTensor>>(
                               tenant_, message.handle()));
  }
  if (message.has_if_layout()) {
    REMUL_ASSIGN_OR_RETURN(const Layout expected,
                           In("if_layout", DecodeShape(message.if_layout())));
    if (expected != found.tensor->layout()) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "if_layout is %s but the tensor is %s; look it up again",
          expected.ToString(), found.tensor->layout().ToString()));
    }
  }
  found.tensor->MarkComplete();
  sources_.push_back(found.tensor.get());
  return found;
}

absl::StatusOr<NameEntry> Decoder::ResolveProgram(const std::string& name,
                                                  uint64_t generation) {
  REMUL_ASSIGN_OR_RETURN(NameEntry found,
                         ResolveName(name, generation, NameKind::kProgram));
  sources_.push_back(found.source());
  if (found.program->program->emulates) {
    for (const auto& tensor : found.program->tensors) tensor->MarkComplete();
  }
  // Their replicas can be evicted.
  if (store_.heaps.size() > 1) {
    for (const auto& tensor : found.program->tensors)
      sources_.push_back(tensor.get());
  }
  return found;
}

absl::StatusOr<NameEntry> Decoder::ResolveName(const std::string& name,
                                               uint64_t generation,
                                               NameKind kind) {
  auto known = names_.find(name);
  if (known == names_.end()) {
    REMUL_ASSIGN_OR_RETURN(NameEntry found,
                           store_.names.Find(tenant_, name, kind));
    known = names_.emplace(name, std::move(found)).first;
  }
  REMUL_RETURN_IF_ERROR(CheckKind(known->second, kind));
  if (generation != 0)
    REMUL_RETURN_IF_ERROR(
        CheckGeneration(name, known->second.generation, generation));
  return known->second;
}

absl::StatusOr<View> Decoder::Decode(const v1::Tensor& message,
                                     Outputs outputs) {
  REMUL_RETURN_IF_ERROR(CheckKnown(message));
  REMUL_RETURN_IF_ERROR(CheckRank(message.layout(), store_.limits));
  switch (message.source_case()) {
    case v1::Tensor::kStored: {
      REMUL_ASSIGN_OR_RETURN(NameEntry found,
                             In("stored", Resolve(message.stored())));
      return ViewOf(message, std::move(found.tensor));
    }
    case v1::Tensor::kOpOutput: {
      REMUL_RETURN_IF_ERROR(In("op_output", CheckKnown(message.op_output())));
      REMUL_ASSIGN_OR_RETURN(auto tensor,
                             In("op_output", outputs(message.op_output())));
      return ViewOf(message, std::move(tensor));
    }
    case v1::Tensor::kArray: {
      REMUL_ASSIGN_OR_RETURN(auto tensor, arrays().UseAsInput(message.array()));
      return ViewOf(message, std::move(tensor));
    }
    case v1::Tensor::kRegion: {
      REMUL_ASSIGN_OR_RETURN(Layout layout, RequiredLayout(message));
      REMUL_ASSIGN_OR_RETURN(HostMemory region, store_.leases.Find<HostMemory>(
                                                    tenant_, message.region()));
      if (BytesSpanned(layout) > region.size) {
        return absl::InvalidArgumentError(absl::StrFormat(
            "region has %d bytes but %s needs %d; fix the layout", region.size,
            layout.ToString(), BytesSpanned(layout)));
      }
      sources_.push_back(region.data.get());
      return View{std::move(layout), {.host = std::move(region.data)}};
    }
    case v1::Tensor::kData: {
      REMUL_ASSIGN_OR_RETURN(Layout layout, RequiredLayout(message));
      if (BytesSpanned(layout) != static_cast<int64_t>(message.data().size())) {
        return absl::InvalidArgumentError(absl::StrFormat(
            "data has %d bytes but %s needs %d; fix the data or the layout",
            message.data().size(), layout.ToString(), BytesSpanned(layout)));
      }
      return View{std::move(layout), {.bytes = message.data()}};
    }
    case v1::Tensor::SOURCE_NOT_SET:
      break;
  }
  return absl::InvalidArgumentError(
      "source is missing; give data, region, stored or op_output");
}

absl::StatusOr<View> Decoder::Decode(const v1::Tensor& message) {
  return Decode(message, [](const v1::OpOutput& output) {
    return absl::InvalidArgumentError(
        absl::StrFormat("op is %d, but this call has no ops", output.op()));
  });
}

}  // namespace remul::server
