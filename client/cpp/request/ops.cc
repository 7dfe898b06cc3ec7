#include "client/cpp/request/ops.h"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "common/layout.h"
#include "common/status_macros.h"

namespace remul::internal {

std::string Describe(const Geometry& geometry) {
  return DTypeName(geometry.dtype()) + DimsToString(geometry.shape());
}

absl::Status CheckText(const char* field, const std::string& text) {
  v1::Store sample;
  sample.set_name(text);
  if (sample.ParseFromString(sample.SerializeAsString()))
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is \"%s\", which is not UTF-8", field, absl::CHexEscape(text)));
}

void SetDevice(std::optional<int> device, Request& request) {
  if (device) request.message().mutable_execute()->set_device(*device);
}

absl::Status SetStore(const std::string& name, absl::Duration ttl,
                      std::optional<uint64_t> if_generation, bool durable,
                      v1::Store& store) {
  if (ttl <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "ttl is %s; it must be positive", absl::FormatDuration(ttl)));
  }
  store.set_name(name);
  store.set_memory_only(!durable && !name.empty());
  if (if_generation) store.set_if_generation(*if_generation);
  if (ttl != absl::InfiniteDuration()) {
    store.set_ttl_ms(
        absl::ToInt64Milliseconds(absl::Ceil(ttl, absl::Milliseconds(1))));
  }
  return CheckText("name", name);
}

v1::Op& AddOp(Request& request) {
  return *request.message().mutable_execute()->add_ops();
}

absl::Status AddOutput(int number, const Geometry& result, const Target& target,
                       v1::Output& message, Request& request) {
  REMUL_RETURN_IF_ERROR(result.status());
  const MutableView* const out = target.out;
  if (out != nullptr) {
    REMUL_RETURN_IF_ERROR(request.Resolve(target.field, *out).status());
    if (out->dtype() != result.dtype() || out->shape() != result.shape()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s is %s but the result is %s", target.field,
                          Describe(out->geometry()), Describe(result)));
    }
    if (SharedRange::IsInherited(out->data())) {
      return absl::FailedPreconditionError(absl::StrCat(
          target.field,
          " is from Empty() before this process was forked, so other processes "
          "share its memory; make another here"));
    }
    Dims lengths = out->strides();
    for (int64_t& length : lengths) length = std::abs(length);
    REMUL_ASSIGN_OR_RETURN(const Layout layout,
                           Layout::Create(out->dtype(), out->shape(), lengths));
    if (!layout.IsWritable()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s is %s with strides %s, so its elements may overlap each other",
          target.field, Describe(result), DimsToString(out->strides())));
    }
  }
  if (target.keep) message.mutable_store();
  request.AddOutput({.op = request.message().execute().ops_size() - 1,
                     .number = number,
                     .shape = result.shape(),
                     .geometry = out != nullptr ? out->geometry() : result,
                     .fetch = out != nullptr || !target.keep,
                     .keep = target.keep},
                    out != nullptr ? out->data() : nullptr, &message);
  return absl::OkStatus();
}

absl::Status AddCopy(const char* field, const Operand& source,
                     const Target& target, Request& request) {
  REMUL_ASSIGN_OR_RETURN(const Request::Source from,
                         request.Resolve(field, source));
  v1::Copy& copy = *AddOp(request).mutable_copy();
  request.AddInput(from, *copy.mutable_source());
  return AddOutput(0, Geometry(from.geometry.dtype(), from.geometry.shape()),
                   target, *copy.mutable_output(), request);
}

absl::Status AddTopK(const Operand& source, int k, const TopKOptions& options,
                     Request& request) {
  REMUL_ASSIGN_OR_RETURN(Request::Source from,
                         request.Resolve("source", source));
  return AddTopK(std::move(from), k, {"values.out", options.values},
                 {"indices.out", options.indices}, request);
}

absl::Status AddTopK(Request::Source source, int k, const Target& values,
                     const Target& indices, Request& request) {
  Dims shape = source.geometry.shape();
  if (shape.empty() || k < 1 || k > shape.back()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "cannot take the top %d of %s; k must be from 1 to the size of its "
        "last axis",
        k, Describe(source.geometry)));
  }
  // A vector's product has one more axis on the wire. Read with that, it needs
  // no layout.
  if (request.IsWholeOutput(source)) {
    const Request::Output& whole = request.outputs()[source.output];
    if (whole.shape == shape && whole.geometry.shape().back() == shape.back())
      source.geometry = source.geometry.Reshaped(whole.geometry.shape());
  }
  Dims wire_shape = source.geometry.shape();
  shape.back() = wire_shape.back() = k;

  v1::TopK& top_k = *AddOp(request).mutable_top_k();
  top_k.set_k(k);
  request.AddInput(source, *top_k.mutable_source());
  const auto add = [&](int number, DType dtype, const Target& target,
                       v1::Output& message) {
    REMUL_RETURN_IF_ERROR(
        AddOutput(number, Geometry(dtype, shape), target, message, request));
    Geometry& geometry = request.outputs().back().geometry;
    geometry = geometry.Reshaped(wire_shape);
    return geometry.status();
  };
  REMUL_RETURN_IF_ERROR(
      add(0, source.geometry.dtype(), values, *top_k.mutable_values()));
  request.outputs().back().may_overflow =
      source.output >= 0 && source.geometry.dtype() == DType::kF16;
  return add(1, DType::kI64, indices, *top_k.mutable_indices());
}

std::string WarningOf(const Request::Output& output) {
  if (!output.may_overflow || !output.fetch || output.geometry.elements() == 0)
    return "";
  const Packing packing = Packing::RowMajor(output.geometry);
  std::vector<uint16_t> bits(output.geometry.elements());
  packing.Pack(output.array ? output.array->data() : output.data,
               reinterpret_cast<std::byte*>(bits.data()));
  const auto infinite = [](uint16_t value) {
    return (value & 0x7fff) == 0x7c00;
  };
  if (std::ranges::none_of(bits, infinite)) return "";
  return "some of the top k scores are infinite. f16 overflows past 65504, and "
         "such scores tie, so these may not be the best; set the product's "
         "out_dtype to DType::kF32";
}

CallReport ReportOf(Request& request) {
  const v1::LocalResponse& reply = request.response();
  const v1::Report& from = reply.has_search_index()
                               ? reply.search_index().report()
                               : reply.execute().report();
  CallReport report{.device = from.device(),
                    .queue_ns = from.queue_ns(),
                    .run_ns = from.run_ns(),
                    .copy_ns = from.copy_ns(),
                    .compute_ns = from.compute_ns(),
                    .merged = from.merged(),
                    .request_id = from.request_id()};
  for (const v1::NameGeneration& used : from.generations())
    report.generations.emplace_back(used.name(), used.generation());
  return report;
}

}  // namespace remul::internal
