#include "server/core/gemm_desc.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/field.h"

namespace remul::server {
namespace {

// 128 * 128 * k must stay below 2^31.
constexpr int64_t kLongestInt8Sum = 131071;

absl::Status CheckTypes(const GemmSpec& spec) {
  const DType a = spec.a.dtype();
  const DType b = spec.b.dtype();
  if (!IsOffered({a, a, DefaultOutputOf(a)})) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a is %s, which cannot be multiplied; cast it to a float or to i8",
        DTypeName(a)));
  }
  if (!IsOffered({a, b, DefaultOutputOf(a)})) {
    return absl::InvalidArgumentError(
        absl::StrFormat("b is %s but a is %s; %s", DTypeName(b), DTypeName(a),
                        // A cast of small floats to i8 gives zeros.
                        a == DType::kI8 || b == DType::kI8
                            ? "cast the i8 operand to the other's type, or "
                              "quantize the other to i8 and give its scale"
                            : "cast them to one type"));
  }
  if (!IsOffered({a, b, spec.output})) {
    return absl::InvalidArgumentError(
        absl::StrFormat("output_type is %s, which %s operands cannot give; "
                        "GetServerInfo lists the types",
                        DTypeName(spec.output), DTypeName(a)));
  }
  if (spec.options.tf32 && a != DType::kF32 && a != DType::kC64) {
    return absl::InvalidArgumentError(
        absl::StrFormat("precision is tf32 but the operands are %s; it is for "
                        "f32 and c64 alone",
                        DTypeName(a)));
  }
  if (spec.options.emulated && a != DType::kF32) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "precision is emulated but the operands are %s; it is for f32 alone",
        DTypeName(a)));
  }
  if (spec.c && spec.c->dtype() != spec.output) {
    return absl::InvalidArgumentError(
        absl::StrFormat("c is %s but the result is %s; cast c",
                        DTypeName(spec.c->dtype()), DTypeName(spec.output)));
  }
  return absl::OkStatus();
}

// Refuses what an i32 result could overflow by, or a complex one has no use
// for.
absl::Status CheckEpilogue(const GemmSpec& spec) {
  const bool exact = spec.output == DType::kI32;
  const bool complex = IsComplex(spec.output);
  const auto refuse = [&](const char* field) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is given, but a result of %s allows none; %s", field,
        DTypeName(spec.output),
        exact ? "ask for another output_type" : "leave it out"));
  };
  if (exact || complex) {
    if (spec.scale_a) return refuse("scale_a");
    if (spec.scale_b) return refuse("scale_b");
    if (spec.options.activation != Activation::kNone)
      return refuse("activation");
  }
  if (exact && spec.c) return refuse("c");
  if (exact && spec.bias) return refuse("bias");
  if (exact && spec.alpha != 1.0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("alpha is %g, but a result of i32 allows only 1; ask "
                        "for another output_type",
                        spec.alpha.real()));
  }
  return absl::OkStatus();
}

absl::Status CheckFactor(const char* field, DType output, Scalar& factor) {
  if (factor.imag() != 0 && !IsComplex(output)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s.imag is %g, but the tensors are real", field, factor.imag()));
  }
  if (output != DType::kF64 && output != DType::kC128 && output != DType::kI8)
    factor = std::complex<float>(factor);
  return absl::OkStatus();
}

// Gives the bias D's shape.
absl::Status SpreadBias(const Layout& d, Layout& bias) {
  const bool takes_own = d.dtype() != DType::kI8;
  const bool takes_f32 = SizeOf(d.dtype()) < 4;
  if (!(takes_own && bias.dtype() == d.dtype()) &&
      !(takes_f32 && bias.dtype() == DType::kF32)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("bias is %s but the result is %s; cast it to %s",
                        DTypeName(bias.dtype()), DTypeName(d.dtype()),
                        DTypeName(takes_own ? d.dtype() : DType::kF32)));
  }
  if (bias.shape() != Dims{d.shape().back()}) {
    return absl::InvalidArgumentError(
        absl::StrFormat("bias has the shape %s but the result has %d columns; "
                        "give one value for each column",
                        DimsToString(bias.shape()), d.shape().back()));
  }
  REMUL_ASSIGN_OR_RETURN(bias, In("bias", bias.BroadcastTo(d.shape())));
  return absl::OkStatus();
}

// Gives a scale D's shape, by repeating it along the axis `across`.
absl::Status SpreadScale(const char* field, const Layout& d, int across,
                         Layout& scale) {
  const DType wanted = d.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  if (scale.dtype() != wanted) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s is %s; cast it to %s", field,
                        DTypeName(scale.dtype()), DTypeName(wanted)));
  }
  Dims shape = d.shape();
  shape.erase(shape.begin() + across);
  REMUL_ASSIGN_OR_RETURN(const Layout lines,
                         In(field, scale.BroadcastTo(shape)));
  Dims strides = lines.strides();
  strides.insert(strides.begin() + across, 0);
  REMUL_ASSIGN_OR_RETURN(
      scale,
      In(field, Layout::Create(wanted, d.shape(), strides, lines.offset())));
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
  REMUL_RETURN_IF_ERROR(CheckFactor("alpha", spec.output, spec.alpha));
  REMUL_RETURN_IF_ERROR(CheckFactor("beta", spec.output, spec.beta));
  REMUL_RETURN_IF_ERROR(CheckEpilogue(spec));
  const auto mismatch = [&](const char* what) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "b has the shape %s and a has %s, after op_b and op_a, so %s; check "
        "the shapes and transposes",
        DimsToString(spec.b.shape()), DimsToString(spec.a.shape()), what));
  };
  if (spec.a.shape().back() != spec.b.shape()[spec.b.rank() - 2])
    return mismatch("the inner sizes differ");
  if (spec.a.dtype() == DType::kI8 && spec.a.shape().back() > kLongestInt8Sum) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a is i8 with an inner size of %d, whose sums could overflow i32; the "
        "most is %d, so split the product or cast it",
        spec.a.shape().back(), kLongestInt8Sum));
  }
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
  } else if (spec.beta != 0.0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "beta is %g but there is no c; give c, or leave beta out",
        spec.beta.real() != 0 ? spec.beta.real() : spec.beta.imag()));
  }
  if (spec.bias) REMUL_RETURN_IF_ERROR(SpreadBias(d, *spec.bias));
  if (spec.scale_a)
    REMUL_RETURN_IF_ERROR(
        SpreadScale("scale_a", d, d.rank() - 1, *spec.scale_a));
  if (spec.scale_b)
    REMUL_RETURN_IF_ERROR(
        SpreadScale("scale_b", d, d.rank() - 2, *spec.scale_b));
  spec.conjugate_a &= IsComplex(spec.output);
  spec.conjugate_b &= IsComplex(spec.output);
  return GemmDesc(std::move(spec), std::move(d));
}

}  // namespace remul::server
