#include "server/service/index/arguments.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/strided_copy.h"
#include "common/wire.h"
#include "server/backend/cpu/search_vectors.h"
#include "server/core/field.h"

namespace remul::server {
namespace {

// More than a response takes besides its elements and a name.
constexpr int64_t kResponseBytes = 1024;

Dims ByteStrides(const Layout& layout) {
  Dims strides = layout.strides();
  for (int64_t& stride : strides) stride *= SizeOf(layout.dtype());
  return strides;
}

// Calls `use` with each row of a matrix in turn, packed and aligned.
absl::Status ForEachRow(const View& matrix, Copier* copier,
                        absl::FunctionRef<absl::Status(const std::byte*)> use) {
  const Layout& layout = matrix.layout;
  const int64_t element = SizeOf(layout.dtype());
  const int64_t row_bytes = layout.shape()[1] * element;
  if (matrix.source.tensor != nullptr) {
    return copier->Fetch(matrix, [&](std::span<char> rows) {
      for (int64_t at = 0; at < std::ssize(rows); at += row_bytes)
        REMUL_RETURN_IF_ERROR(use(reinterpret_cast<std::byte*>(&rows[at])));
      return absl::OkStatus();
    });
  }
  const std::byte* const first =
      (matrix.source.host != nullptr
           ? matrix.source.host.get()
           : reinterpret_cast<const std::byte*>(matrix.source.bytes.data())) +
      layout.offset() * element;
  const Dims strides = ByteStrides(layout);
  std::vector<std::byte> packed(strides[1] == element ? 0 : row_bytes);
  for (int64_t row = 0; row < layout.shape()[0]; ++row) {
    const std::byte* const data = first + row * strides[0];
    if (!packed.empty())
      CopyStrided({&layout.shape()[1], 1}, element, data, {&strides[1], 1},
                  packed.data(), {&element, 1});
    REMUL_RETURN_IF_ERROR(use(packed.empty() ? data : packed.data()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<IndexFormat> DecodeFormat(int dim, v1::Metric metric,
                                         v1::DataType type) {
  if (dim < 1 || dim > IndexFormat::kMostDim) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "dim is %d; it must be from 1 to %d", dim, IndexFormat::kMostDim));
  }
  if (metric < v1::METRIC_DOT || metric > v1::METRIC_L2) {
    return absl::InvalidArgumentError(
        absl::StrFormat("metric is %d; give dot, cosine or l2", metric));
  }
  REMUL_ASSIGN_OR_RETURN(const DType dtype, FromWire(type, "data_type"));
  if (dtype != DType::kF32 && SizeOf(dtype) != 2 && dtype != DType::kI8) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "data_type is %s; give f32, f16, bf16 or i8", DTypeName(dtype)));
  }
  return IndexFormat{dim, static_cast<Metric>(metric), dtype};
}

void Describe(const StoredIndex& index, v1::IndexInfo& info) {
  info.set_dim(index.format.dim);
  info.set_metric(static_cast<v1::Metric>(index.format.metric));
  info.set_data_type(ToWire(index.format.dtype));
  info.set_rows(index.rows);
  info.set_bytes(index.bytes);
  for (const StoredIndex::Part& part : index.parts)
    info.add_devices(part.shard->device);
}

absl::StatusOr<View> DecodeIntegers(const char* field,
                                    const v1::Tensor& message,
                                    Decoder& decoder) {
  REMUL_ASSIGN_OR_RETURN(View view, In(field, decoder.Decode(message)));
  if (view.layout.dtype() == DType::kI64 && view.layout.rank() == 1)
    return view;
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is %s; it needs one axis, and the type i64", field,
                      view.layout.ToString()));
}

absl::StatusOr<View> DecodeVectors(const char* field, const v1::Tensor& message,
                                   Decoder& decoder) {
  REMUL_ASSIGN_OR_RETURN(View view, In(field, decoder.Decode(message)));
  const DType dtype = view.layout.dtype();
  if (view.layout.rank() == 2 &&
      (SizeOf(dtype) == 2 || dtype == DType::kF32 || dtype == DType::kF64))
    return view;
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is %s; it needs two axes, and the type f16, bf16, f32 or f64", field,
      view.layout.ToString()));
}

absl::Status CheckWidth(const char* field, const View& vectors,
                        const IndexFormat& format) {
  if (vectors.layout.shape()[1] == format.dim) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s has rows of %d elements, but the index's dim is %d",
                      field, vectors.layout.shape()[1], format.dim));
}

absl::StatusOr<std::vector<int64_t>> ReadIntegers(const View& integers,
                                                  Copier* copier) {
  const Layout& layout = integers.layout;
  std::vector<int64_t> values(layout.elements());
  if (values.empty()) return values;
  REMUL_ASSIGN_OR_RETURN(
      Layout column,
      Layout::Create(DType::kI64, Dims{layout.elements(), 1},
                     Dims{layout.strides()[0], 1}, layout.offset()));
  int64_t* next = values.data();
  REMUL_RETURN_IF_ERROR(ForEachRow({std::move(column), integers.source}, copier,
                                   [&](const std::byte* value) {
                                     std::memcpy(next++, value, sizeof(*next));
                                     return absl::OkStatus();
                                   }));
  return values;
}

absl::Status ReadVectors(
    const char* field, const View& vectors, Range rows, Copier* copier,
    absl::FunctionRef<absl::Status(int64_t, std::span<float>)> use) {
  const Layout& all = vectors.layout;
  REMUL_ASSIGN_OR_RETURN(
      Layout some,
      Layout::Create(all.dtype(), Dims{rows.size, all.shape()[1]},
                     all.strides(),
                     all.offset() + rows.begin * all.strides()[0]));
  std::vector<float> values(all.shape()[1]);
  int64_t next = 0;
  return ForEachRow(
      {std::move(some), vectors.source}, copier, [&](const std::byte* row) {
        WidenElements(all.dtype(), row, values);
        const int64_t index = next++;
        const absl::Status status = use(index, values);
        if (status.ok()) return absl::OkStatus();
        return absl::InvalidArgumentError(absl::StrFormat(
            "%s: row %d %s", field, rows.begin + index, status.message()));
      });
}

absl::StatusOr<HostOutput> HostOutput::Decode(
    const char* field, const v1::Output& message, DType dtype,
    std::span<const int64_t> shape, Decoder& decoder,
    const CallContext& context, int64_t& response_bytes,
    v1::OutputResult& result) {
  REMUL_RETURN_IF_ERROR(In(field, CheckKnown(message)));
  REMUL_ASSIGN_OR_RETURN(Layout layout,
                         In(field, Layout::Create(dtype, shape)));
  HostOutput output(std::move(layout), result);
  if (message.has_store() || message.has_array() ||
      (message.has_region() && !message.region().has_region())) {
    return absl::InvalidArgumentError(absl::StrCat(
        field, " can only be returned inline or written to a region"));
  }
  if (!message.has_region()) {
    response_bytes += output.bytes();
    if (response_bytes + kResponseBytes <= context.max_response_bytes)
      return output;
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%s of %s would bring the response to %d bytes, but the limit of a "
        "message is %d; ask for less at a time, or use a region",
        field, output.layout_.ToString(), response_bytes + kResponseBytes,
        context.max_response_bytes));
  }
  REMUL_ASSIGN_OR_RETURN(
      output.region_,
      In(field, In("region", decoder.Decode(message.region()))));
  const Layout& given = output.region_->layout;
  if (given.dtype() == dtype && given.shape() == output.layout_.shape() &&
      given.IsWritable())
    return output;
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s.region.layout is %s but the result is %s, and no element may lie in "
      "it twice",
      field, given.ToString(), output.layout_.ToString()));
}

void HostOutput::Deliver() {
  if (!region_) {
    ToWire(layout_, *result_->mutable_layout());
    return result_->set_data(std::move(packed_));
  }
  if (packed_.empty()) return;
  const int64_t element = SizeOf(layout_.dtype());
  CopyStrided(layout_.shape(), element,
              reinterpret_cast<const std::byte*>(packed_.data()),
              ByteStrides(layout_),
              region_->source.host.get() + region_->layout.offset() * element,
              ByteStrides(region_->layout));
}

}  // namespace remul::server
