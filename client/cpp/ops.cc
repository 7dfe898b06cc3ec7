#include "client/cpp/ops.h"

#include <google/protobuf/stubs/common.h>

#include <algorithm>
#include <cstdlib>
#include <span>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "common/layout.h"
#include "common/status_macros.h"
#include "common/wire.h"

namespace remul::internal {
namespace {

using Source = Request::Source;

std::string Describe(const Geometry& geometry) {
  return DTypeName(geometry.dtype()) + DimsToString(geometry.shape());
}

// The axes before the last two.
std::span<const int64_t> BatchOf(const Geometry& geometry) {
  return {geometry.shape().data(),
          static_cast<size_t>(std::max(geometry.rank() - 2, 0))};
}

// The shape that numpy.matmul gives.
absl::StatusOr<Dims> ProductShape(const Geometry& a, const Geometry& b) {
  const auto refuse = [&](const char* why) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a is %s and b is %s; %s", Describe(a), Describe(b), why));
  };
  if (a.rank() == 0 || b.rank() == 0)
    return refuse("each needs one axis or more");
  if (a.dtype() != b.dtype()) return refuse("convert them to one type");
  if (a.shape().back() != b.shape()[std::max(b.rank() - 2, 0)])
    return refuse("their inner sizes must be equal");
  absl::StatusOr<Dims> shape = BroadcastShapes(BatchOf(a), BatchOf(b));
  if (!shape.ok()) return refuse("their batch sizes must be equal or 1");
  if (a.rank() > 1) shape->push_back(a.shape()[a.rank() - 2]);
  if (b.rank() > 1) shape->push_back(b.shape().back());
  return shape;
}

// Describes the output of the op last added, whose geometry as the caller sees
// it is `result`. It is fetched, into `out` unless that is null.
absl::StatusOr<Request::Output> MakeOutput(const Geometry& result,
                                           const MutableView* out,
                                           v1::Output& message,
                                           Request& request) {
  REMUL_RETURN_IF_ERROR(result.status());
  Request::Output output{.op = request.message().execute().ops_size() - 1,
                         .number = 0,
                         .message = &message,
                         .shape = result.shape(),
                         .geometry = result,
                         .fetch = true};
  if (out == nullptr) return output;
  REMUL_ASSIGN_OR_RETURN(Source target, request.Resolve("out", *out));
  if (out->dtype() != result.dtype() || out->shape() != result.shape()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("out is %s but the result is %s",
                        Describe(target.geometry), Describe(result)));
  }
  Dims lengths = out->strides();
  for (int64_t& length : lengths) length = std::abs(length);
  REMUL_ASSIGN_OR_RETURN(const Layout layout,
                         Layout::Create(out->dtype(), out->shape(), lengths));
  if (!layout.IsWritable()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "out is %s with strides %s, so its elements may overlap each other",
        Describe(result), DimsToString(out->strides())));
  }
  output.geometry = std::move(target.geometry);
  output.data = out->data();
  return output;
}

}  // namespace

absl::Status CheckText(const char* field, const std::string& text) {
  if (google::protobuf::internal::IsStructurallyValidUTF8(text))
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is \"%s\", which is not UTF-8", field, absl::CHexEscape(text)));
}

void SetDevice(std::optional<int> device, Request& request) {
  if (device) request.message().mutable_execute()->set_device(*device);
}

absl::Status AddMatmul(const Operand& a, const Operand& b,
                       const MatmulOptions& options, Request& request) {
  REMUL_ASSIGN_OR_RETURN(Source left, request.Resolve("a", a));
  REMUL_ASSIGN_OR_RETURN(Source right, request.Resolve("b", b));
  std::optional<Source> c;
  if (options.c) {
    REMUL_ASSIGN_OR_RETURN(c, request.Resolve("c", *options.c));
  }
  REMUL_ASSIGN_OR_RETURN(const Dims shape,
                         ProductShape(left.geometry, right.geometry));
  const Geometry result(
      options.out_dtype.value_or(options.out ? options.out->dtype()
                                             : left.geometry.dtype()),
      shape);

  // The wire knows only matrices, so a vector gains an axis, and D with it.
  const bool row = left.geometry.rank() == 1;
  const bool column = right.geometry.rank() == 1;
  if (row) left.geometry = left.geometry.Expanded(0);
  if (column) right.geometry = right.geometry.Expanded(1);
  const auto make_matrix = [&](Geometry& d) {
    if (column) d = d.Expanded(d.rank());
    if (row) d = d.Expanded(d.rank() - 1);
  };

  v1::Gemm& gemm =
      *request.message().mutable_execute()->add_ops()->mutable_gemm();
  REMUL_ASSIGN_OR_RETURN(
      Request::Output d,
      MakeOutput(result, options.out ? &*options.out : nullptr,
                 *gemm.mutable_d(), request));
  make_matrix(d.geometry);
  if (options.keep) {
    d.message->mutable_store();
    d.fetch = options.out.has_value();
  }
  const int output = request.AddOutput(std::move(d));

  request.AddInput(left, *gemm.mutable_a());
  request.AddInput(right, *gemm.mutable_b());
  if (c) {
    const absl::StatusOr<Dims> both =
        BroadcastShapes(c->geometry.shape(), shape);
    if (!both.ok() || *both != shape || c->geometry.dtype() != result.dtype()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "c is %s but the result is %s; it must have that type and broadcast "
          "to that shape",
          Describe(c->geometry), Describe(result)));
    }
    while (c->geometry.rank() < result.rank())
      c->geometry = c->geometry.Expanded(0);
    make_matrix(c->geometry);
    request.AddInput(*c, *gemm.mutable_c(), output);
  }
  if (options.alpha != 1) gemm.mutable_alpha()->set_real(options.alpha);
  if (options.beta) gemm.mutable_beta()->set_real(*options.beta);
  gemm.set_output_type(ToWire(result.dtype()));
  return absl::OkStatus();
}

absl::Status AddStore(const Operand& source, const PutOptions& options,
                      Request& request) {
  REMUL_RETURN_IF_ERROR(CheckText("name", options.name));
  if (options.ttl <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "ttl is %s; it must be positive", absl::FormatDuration(options.ttl)));
  }
  REMUL_ASSIGN_OR_RETURN(const Source from, request.Resolve("source", source));
  v1::Copy& copy =
      *request.message().mutable_execute()->add_ops()->mutable_copy();
  REMUL_ASSIGN_OR_RETURN(
      Request::Output output,
      MakeOutput(Geometry(from.geometry.dtype(), from.geometry.shape()),
                 nullptr, *copy.mutable_output(), request));
  output.fetch = false;
  v1::Store& store = *output.message->mutable_store();
  store.set_name(options.name);
  if (options.if_generation) store.set_if_generation(*options.if_generation);
  if (options.ttl != absl::InfiniteDuration()) {
    store.set_ttl_ms(absl::ToInt64Milliseconds(
        absl::Ceil(options.ttl, absl::Milliseconds(1))));
  }
  request.AddOutput(std::move(output));
  request.AddInput(from, *copy.mutable_source());
  return absl::OkStatus();
}

absl::Status AddFetch(const RemoteTensor& source, const MutableView* out,
                      Request& request) {
  REMUL_ASSIGN_OR_RETURN(const Source from, request.Resolve("tensor", source));
  v1::Copy& copy =
      *request.message().mutable_execute()->add_ops()->mutable_copy();
  REMUL_ASSIGN_OR_RETURN(
      Request::Output output,
      MakeOutput(Geometry(from.geometry.dtype(), from.geometry.shape()), out,
                 *copy.mutable_output(), request));
  request.AddOutput(std::move(output));
  request.AddInput(from, *copy.mutable_source());
  return absl::OkStatus();
}

absl::StatusOr<RemoteTensor> TakeStored(Session& session, Request& request,
                                        const Request::Output& output) {
  v1::TensorInfo info = request.ResultOf(output).stored();
  // Layouts count a tensor's elements in row-major order, whatever its axes.
  info.mutable_layout()->mutable_shape()->Assign(output.shape.begin(),
                                                 output.shape.end());
  REMUL_ASSIGN_OR_RETURN(std::shared_ptr<Stored> stored,
                         Stored::Create(session, info));
  return StoredView::Wrap(std::move(stored));
}

absl::StatusOr<MatmulResult> TakeProduct(Session& session, Request& request,
                                         Request::Output& output) {
  MatmulResult result{std::move(output.array)};
  if (output.message->has_store()) {
    REMUL_ASSIGN_OR_RETURN(result.kept, TakeStored(session, request, output));
  }
  return result;
}

CallReport ReportOf(Request& request) {
  const v1::Report& from = request.response().execute().report();
  CallReport report{.device = from.device(),
                    .queue_ns = from.queue_ns(),
                    .run_ns = from.run_ns(),
                    .copy_ns = from.copy_ns(),
                    .compute_ns = from.compute_ns(),
                    .merged = from.merged()};
  for (const v1::NameGeneration& used : from.generations())
    report.generations.emplace_back(used.name(), used.generation());
  return report;
}

}  // namespace remul::internal
