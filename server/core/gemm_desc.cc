#include "server/core/gemm_desc.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/field.h"

namespace remul::server {
namespace {

absl::Status CheckTypes(const GemmSpec& spec) {
  const DType a = spec.a.dtype();
  const DType b = spec.b.dtype();
  if (!absl::c_any_of(kGemmTypes, [&](const GemmTypes& types) {
        return types.a == a && types.b == b;
      })) {
    return absl::InvalidArgumentError(
        absl::StrFormat("b is %s but a is %s; cast them to one type",
                        DTypeName(b), DTypeName(a)));
  }
  if (!absl::c_linear_search(kGemmTypes, GemmTypes{a, b, spec.output})) {
    return absl::InvalidArgumentError(
        absl::StrFormat("output_type is %s, which %s operands cannot give; "
                        "GetServerInfo lists the types",
                        DTypeName(spec.output), DTypeName(a)));
  }
  if (spec.c && spec.c->dtype() != spec.output) {
    return absl::InvalidArgumentError(
        absl::StrFormat("c is %s but the result is %s; cast c",
                        DTypeName(spec.c->dtype()), DTypeName(spec.output)));
  }
  return absl::OkStatus();
}

absl::Status CheckMatrix(const char* field, const Layout& layout) {
  if (layout.rank() >= 2) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s has the shape %s; it needs two axes or more", field,
                      DimsToString(layout.shape())));
}

std::span<const int64_t> BatchOf(const Layout& layout) {
  return {layout.shape().data(), layout.shape().size() - 2};
}

// Gives `layout` the batch axes `batch`.
absl::Status Broadcast(const char* field, const Dims& batch, Layout& layout) {
  if (absl::c_equal(batch, BatchOf(layout))) return absl::OkStatus();
  Dims shape = batch;
  shape.insert(shape.end(), layout.shape().end() - 2, layout.shape().end());
  REMUL_ASSIGN_OR_RETURN(layout, In(field, layout.BroadcastTo(shape)));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<GemmDesc> GemmDesc::Create(GemmSpec spec) {
  REMUL_RETURN_IF_ERROR(CheckMatrix("a", spec.a));
  REMUL_RETURN_IF_ERROR(CheckMatrix("b", spec.b));
  REMUL_RETURN_IF_ERROR(CheckTypes(spec));
  const auto mismatch = [&](const char* what) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "b has the shape %s and a has %s, after op_b and op_a, so %s; check "
        "the shapes and transposes",
        DimsToString(spec.b.shape()), DimsToString(spec.a.shape()), what));
  };
  if (spec.a.shape().back() != spec.b.shape()[spec.b.rank() - 2])
    return mismatch("the inner sizes differ");
  absl::StatusOr<Dims> shape =
      BroadcastShapes(BatchOf(spec.a), BatchOf(spec.b));
  if (!shape.ok()) return mismatch("the batch axes do not broadcast");
  REMUL_RETURN_IF_ERROR(Broadcast("a", *shape, spec.a));
  REMUL_RETURN_IF_ERROR(Broadcast("b", *shape, spec.b));
  shape->push_back(spec.a.shape()[spec.a.rank() - 2]);
  shape->push_back(spec.b.shape().back());
  REMUL_ASSIGN_OR_RETURN(Layout d,
                         In("d", Layout::Create(spec.output, *shape)));

  if (spec.c) {
    REMUL_ASSIGN_OR_RETURN(spec.c, In("c", spec.c->BroadcastTo(*shape)));
  } else if (spec.beta != 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "beta is %g but there is no c; give c, or leave beta out", spec.beta));
  }
  if (AccumulatorOf(spec.a.dtype()) == DType::kF32) {
    spec.alpha = static_cast<float>(spec.alpha);
    spec.beta = static_cast<float>(spec.beta);
  }
  return GemmDesc(std::move(spec), std::move(d));
}

}  // namespace remul::server
