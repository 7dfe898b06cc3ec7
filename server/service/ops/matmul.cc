#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "server/core/algorithm.h"
#include "server/core/field.h"
#include "server/job/backward.h"
#include "server/service/ops/kinds.h"

namespace remul::server {
namespace {

absl::Status UnknownValue(const char* field, int value, const char* type) {
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is %d, which is no known value; see remul.v1.%s",
                      field, value, type));
}

absl::StatusOr<Scalar> DecodeScalar(const char* field, bool given,
                                    const v1::Scalar& scalar,
                                    double otherwise) {
  if (!given) return otherwise;
  REMUL_RETURN_IF_ERROR(In(field, CheckKnown(scalar)));
  return Scalar(scalar.real(), scalar.imag());
}

absl::StatusOr<DType> DecodeOutputType(v1::DataType type, DType operands) {
  if (type == v1::DATA_TYPE_UNSPECIFIED) return DefaultOutputOf(operands);
  return FromWire(type, "output_type");
}

absl::StatusOr<Activation> DecodeActivation(v1::Activation activation) {
  switch (activation) {
    case v1::ACTIVATION_UNSPECIFIED:
    case v1::ACTIVATION_NONE:
      return Activation::kNone;
    case v1::ACTIVATION_RELU:
      return Activation::kRelu;
    case v1::ACTIVATION_GELU:
      return Activation::kGelu;
    case v1::ACTIVATION_SILU:
      return Activation::kSilu;
    default:
      return UnknownValue("activation", activation, "Activation");
  }
}

absl::StatusOr<GemmOptions> DecodeOptions(v1::Precision precision,
                                          bool deterministic) {
  if (!v1::Precision_IsValid(precision))
    return UnknownValue("precision", precision, "Precision");
  return GemmOptions{.tf32 = precision == v1::PRECISION_TF32,
                     .emulated = precision == v1::PRECISION_EMULATED,
                     .deterministic = deterministic};
}

// Sets both results if a token is given.
absl::Status DecodeAlgorithm(const std::string& token,
                             std::optional<int>& index,
                             std::optional<uint32_t>& family) {
  if (token.empty()) return absl::OkStatus();
  REMUL_ASSIGN_OR_RETURN(const Algorithm algorithm,
                         Algorithm::FromToken(token));
  index = algorithm.index;
  family = algorithm.family;
  return absl::OkStatus();
}

absl::StatusOr<Factor> AddFactor(OpChecker& checker, const char* field,
                                 const v1::Tensor& tensor, const char* op_field,
                                 v1::Transpose op) {
  REMUL_ASSIGN_OR_RETURN(View view, checker.AddInput(field, tensor));
  if (!v1::Transpose_IsValid(op))
    return UnknownValue(op_field, op, "Transpose");
  const bool conjugate = op == v1::TRANSPOSE_CONJUGATE;
  return Factor{std::move(view), conjugate || op == v1::TRANSPOSE_TRANSPOSE,
                conjugate};
}

absl::Status AddGradient(OpChecker& checker, const Backward& backward,
                         bool of_a, const v1::Gradient& message) {
  const char* const field = of_a ? "da" : "db";
  REMUL_RETURN_IF_ERROR(In(field, CheckKnown(message)));
  GradientSpec spec{.of_a = of_a};
  std::optional<size_t> c_index;
  if (message.has_c()) {
    c_index = checker.op().inputs.size();
    REMUL_ASSIGN_OR_RETURN(
        spec.c, checker.AddInput(of_a ? "da.c" : "db.c", message.c()));
  }
  REMUL_ASSIGN_OR_RETURN(
      spec.beta,
      In(field, DecodeScalar("beta", message.has_beta(), message.beta(),
                             message.has_c() ? 1 : 0)));
  REMUL_ASSIGN_OR_RETURN(
      spec.output, In(field, DecodeOutputType(message.output_type(),
                                              backward.grad.layout.dtype())));
  std::optional<uint32_t> family;
  REMUL_RETURN_IF_ERROR(
      In(field, DecodeAlgorithm(message.algorithm(), spec.algorithm, family)));

  REMUL_ASSIGN_OR_RETURN(
      GemmTask task, In(field, LowerGradient(backward, spec, checker.store())));
  REMUL_RETURN_IF_ERROR(checker.AddOutput(of_a ? "da.output" : "db.output",
                                          message.output(), task.desc.d()));
  CheckedOutput& gradient = *checker.op().outputs.back();
  gradient.gemm = std::move(task);
  gradient.c = c_index;
  gradient.family = family;
  return absl::OkStatus();
}

}  // namespace

absl::Status Check(const v1::Gemm& gemm, OpChecker& checker) {
  REMUL_RETURN_IF_ERROR(CheckKnown(gemm));
  REMUL_ASSIGN_OR_RETURN(
      Factor a, AddFactor(checker, "a", gemm.a(), "op_a", gemm.op_a()));
  REMUL_ASSIGN_OR_RETURN(
      Factor b, AddFactor(checker, "b", gemm.b(), "op_b", gemm.op_b()));
  GemmSpec spec{.a = a.Applied(),
                .b = b.Applied(),
                .conjugate_a = a.conjugate,
                .conjugate_b = b.conjugate};
  const auto add =
      [&](const char* field, bool given, const v1::Tensor& tensor,
          std::optional<Layout>& layout) -> absl::StatusOr<Source> {
    if (!given) return Source();
    REMUL_ASSIGN_OR_RETURN(View view, checker.AddInput(field, tensor));
    layout = std::move(view.layout);
    return std::move(view.source);
  };
  const auto c_index =
      gemm.has_c() ? std::optional(checker.op().inputs.size()) : std::nullopt;
  REMUL_ASSIGN_OR_RETURN(Source c, add("c", gemm.has_c(), gemm.c(), spec.c));
  REMUL_ASSIGN_OR_RETURN(Source bias,
                         add("bias", gemm.has_bias(), gemm.bias(), spec.bias));
  REMUL_ASSIGN_OR_RETURN(Source scale_a, add("scale_a", gemm.has_scale_a(),
                                             gemm.scale_a(), spec.scale_a));
  REMUL_ASSIGN_OR_RETURN(Source scale_b, add("scale_b", gemm.has_scale_b(),
                                             gemm.scale_b(), spec.scale_b));
  REMUL_ASSIGN_OR_RETURN(
      spec.alpha, DecodeScalar("alpha", gemm.has_alpha(), gemm.alpha(), 1));
  REMUL_ASSIGN_OR_RETURN(
      spec.beta,
      DecodeScalar("beta", gemm.has_beta(), gemm.beta(), gemm.has_c() ? 1 : 0));
  REMUL_ASSIGN_OR_RETURN(spec.output,
                         DecodeOutputType(gemm.output_type(), spec.a.dtype()));
  REMUL_ASSIGN_OR_RETURN(spec.options,
                         DecodeOptions(gemm.precision(), gemm.deterministic()));
  REMUL_ASSIGN_OR_RETURN(spec.options.activation,
                         DecodeActivation(gemm.activation()));
  std::optional<uint32_t> family;
  REMUL_RETURN_IF_ERROR(
      DecodeAlgorithm(gemm.algorithm(), spec.options.algorithm, family));

  REMUL_ASSIGN_OR_RETURN(GemmDesc desc, GemmDesc::Create(std::move(spec)));
  REMUL_RETURN_IF_ERROR(checker.AddOutput("d", gemm.d(), desc.d()));
  CheckedOutput& d = *checker.op().outputs.back();
  d.gemm = {std::move(desc),          std::move(a.view.source),
            std::move(b.view.source), std::move(c),
            std::move(bias),          std::move(scale_a),
            std::move(scale_b)};
  d.c = c_index;
  d.family = family;
  return absl::OkStatus();
}

absl::Status Check(const v1::GemmBackward& message, OpChecker& checker) {
  REMUL_RETURN_IF_ERROR(CheckKnown(message));
  REMUL_ASSIGN_OR_RETURN(
      Factor a, AddFactor(checker, "a", message.a(), "op_a", message.op_a()));
  REMUL_ASSIGN_OR_RETURN(
      Factor b, AddFactor(checker, "b", message.b(), "op_b", message.op_b()));
  REMUL_ASSIGN_OR_RETURN(View grad, checker.AddInput("grad", message.grad()));
  Backward backward{std::move(a), std::move(b), std::move(grad)};
  REMUL_ASSIGN_OR_RETURN(
      backward.alpha,
      DecodeScalar("alpha", message.has_alpha(), message.alpha(), 1));
  REMUL_ASSIGN_OR_RETURN(
      backward.options,
      DecodeOptions(message.precision(), message.deterministic()));
  REMUL_RETURN_IF_ERROR(backward.Check());
  if (!message.has_da() && !message.has_db())
    return absl::InvalidArgumentError(
        "da and db are both missing; ask for one or both");
  for (const bool of_a : {true, false}) {
    if (of_a ? message.has_da() : message.has_db()) {
      REMUL_RETURN_IF_ERROR(AddGradient(checker, backward, of_a,
                                        of_a ? message.da() : message.db()));
    } else {
      checker.op().outputs.emplace_back();
    }
  }
  return absl::OkStatus();
}

absl::Status CheckFamilies(std::span<const CheckedOp> ops, int device,
                           uint32_t family) {
  for (size_t i = 0; i < ops.size(); ++i) {
    for (const auto& output : ops[i].outputs) {
      if (!output || output->family.value_or(family) == family) continue;
      const Algorithm pinned{*output->family,
                             *output->gemm->desc.spec().options.algorithm};
      return absl::FailedPreconditionError(absl::StrFormat(
          "ops[%d].%s.%salgorithm is %s, which device %d did not give: its "
          "model, library version or tuning "
          "flags differ; leave it out, and pin the one in the response",
          i, ops[i].kind,
          ops[i].message->has_gemm()         ? ""
          : &output == ops[i].outputs.data() ? "da."
                                             : "db.",
          Quoted(pinned.ToToken()), device));
    }
  }
  return absl::OkStatus();
}

absl::Status LowerMatmul(const CheckedOp& op, Lowering& lowering) {
  for (int i = 0; i < std::ssize(op.outputs); ++i) {
    if (!lowering.targets[i]) continue;
    REMUL_RETURN_IF_ERROR(lowering.builder.AddGemm(
        {lowering.index, i}, *op.outputs[i]->gemm, *lowering.targets[i]));
  }
  return absl::OkStatus();
}

}  // namespace remul::server
